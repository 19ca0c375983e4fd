"""From a captured frame to a rectified picture: fields, masks and the signal check."""
