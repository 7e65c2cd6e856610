"""3-D localization of fruit in RGB-D frames, and the ranking and tracking of targets for a picking robot."""
