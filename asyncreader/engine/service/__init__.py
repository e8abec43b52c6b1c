"""What a Batcher adds to the stages: requests, admission, the model and statistics."""
