"""What recipes build their networks with. Importing anything here loads TensorFlow."""
