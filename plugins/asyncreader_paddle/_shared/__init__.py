"""What the Paddle dialects share."""
