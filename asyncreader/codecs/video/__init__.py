"""From a video file to chosen frames."""
