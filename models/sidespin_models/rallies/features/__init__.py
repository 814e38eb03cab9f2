"""From a video to what the network sees at each step: keypoints, picture motion and sound."""
