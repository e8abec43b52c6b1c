"""Configs and drop-in readers for PaddleClas, PaddleOCR, PaddleVideo, BMN and DataFeeder."""
