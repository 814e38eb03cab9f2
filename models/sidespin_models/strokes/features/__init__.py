"""From a clip to the stored crops, keypoints and embeddings, and their augmentation."""
