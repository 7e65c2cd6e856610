"""RGB-D camera input: frames, intrinsics, depth images, rigid transforms and frame sources."""
