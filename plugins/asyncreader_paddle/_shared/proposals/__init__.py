"""BMN's samples, which its own reader and PaddleVideo share."""
