"""Multi-object tracking of static fruit past a moving camera, to count each fruit of a video once."""
