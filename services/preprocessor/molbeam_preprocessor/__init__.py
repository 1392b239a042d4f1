"""Raw files to TFRecords and a fitted transform, with Beam and tf.Transform."""
