"""What makes batches. It runs where the data set does: in a worker, or with none, in the script."""
