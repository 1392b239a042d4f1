"""Tables: CSV as people save it, and Parquet."""
