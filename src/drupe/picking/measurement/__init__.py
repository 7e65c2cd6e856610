"""3-D measurement of detected fruit from one RGB-D frame. Each step is vectorized over the N boxes of one class.

1. `polar_sampling` resamples color and depth around each box on a polar grid.
2. `segmentation` separates the fruit from its occluders and the background, by color and depth.
3. `edge_scores` scores each sample as a point of the fruit's contour.
4. `ellipse_fit` fits an ellipse to that contour, starting from the best of the `ellipse_hypotheses`.
5. `ellipsoid_fit` fits the distance of the ellipsoid with that contour to the depth samples.
6. `validation` rejects measurements that are inconsistent with the rest of the frame, with the help of `alignment`.
7. `free_space` measures the clearance around each ellipsoid, and selects the direction of approach.
"""
