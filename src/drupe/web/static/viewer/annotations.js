// Pure functions on an image's annotations. Edits return a new array, so that undo can keep the previous one.
// Points are [x, y] and sizes are [width, height], in image pixels.

/**
 * @typedef {object} Annotation
 * @property {number[]} xyxy The bounding box.
 * @property {string} label The class name.
 * @property {"found" | "added" | "removed"} state A detection, a manual addition, or a rejected detection.
 */

const SIZE_NEIGHBOR_COUNT = 7; // a new box takes the median size of this many nearest boxes
const MIN_BOX_SIZE_PX = 4;

/** Return the center of an annotation's box. */
export const getCenter = ({ xyxy: [x1, y1, x2, y2] }) => [(x1 + x2) / 2, (y1 + y2) / 2];

/** Return the size of an annotation's box. */
export const getSize = ({ xyxy: [x1, y1, x2, y2] }) => [x2 - x1, y2 - y1];

/** Return whether an annotation counts as a fruit. */
export const isActive = (annotation) => annotation.state !== "removed";

/** Return the number of annotations in `state`. */
export const countByState = (annotations, state) =>
  annotations.filter((annotation) => annotation.state === state).length;

/**
 * Hit-test the ellipses inscribed in the boxes.
 * @param {Annotation[]} annotations
 * @param {number[]} point
 * @param {number} minRadius Smaller semi-axes are enlarged to this, so that small fruit can be tapped.
 * @param {number} margin Added to the semi-axes, so that the ring's line is part of the target.
 * @returns {Annotation | undefined} Of the ellipses that contain `point`, the one with the nearest center.
 */
export function findAnnotationAt(annotations, point, minRadius, margin) {
  function containsPoint(annotation) {
    const radii = getSize(annotation).map((length) => Math.max(length / 2 + margin, minRadius));
    return Math.hypot(...getCenter(annotation).map((value, axis) => (value - point[axis]) / radii[axis])) <= 1;
  }
  return sortByDistance(annotations.filter(containsPoint), point)[0];
}

/** Delete `target` if it was added manually, and otherwise switch it between "found" and "removed". */
export function toggleAnnotation(annotations, target) {
  if (target.state === "added") return annotations.filter((annotation) => annotation !== target);
  const toggled = { ...target, state: isActive(target) ? "removed" : "found" };
  return annotations.map((annotation) => (annotation === target ? toggled : annotation));
}

/**
 * Append an annotation with the median size of its nearest active neighbors.
 * @param {Annotation[]} annotations
 * @param {number[]} center
 * @param {string} label
 * @param {number[]} imageSize The box is clipped to it.
 * @param {number} defaultLength The width and height to use if there are no neighbors.
 * @returns {Annotation[]}
 */
export function addAnnotation(annotations, center, label, imageSize, defaultLength) {
  const neighborSizes = sortByDistance(annotations.filter(isActive), center).slice(0, SIZE_NEIGHBOR_COUNT).map(getSize);
  const size = [0, 1].map((axis) => computeUpperMedian(neighborSizes.map((wh) => wh[axis])) ?? defaultLength);
  return [...annotations, { xyxy: createClippedBox(center, size, imageSize), label, state: "added" }];
}

/** Return whether the last annotation was added manually. Only that one can be resized. */
export const canResizeLast = (annotations) => annotations.at(-1)?.state === "added";

/** Scale the box of the last annotation about its center by `factor`, and clip it to `imageSize`. */
export function resizeLastAnnotation(annotations, factor, imageSize) {
  const annotation = annotations.at(-1);
  const size = getSize(annotation).map((length) => Math.max(length * factor, MIN_BOX_SIZE_PX));
  const xyxy = createClippedBox(getCenter(annotation), size, imageSize);
  return [...annotations.slice(0, -1), { ...annotation, xyxy }];
}

function sortByDistance(annotations, point) {
  const getDistance = (annotation) => Math.hypot(...getCenter(annotation).map((value, axis) => value - point[axis]));
  return [...annotations].sort((a, b) => getDistance(a) - getDistance(b));
}

function computeUpperMedian(values) {
  return [...values].sort((a, b) => a - b)[Math.floor(values.length / 2)];
}

/** Coordinates are rounded to 0.1 px. */
function createClippedBox(center, size, imageSize) {
  const getEdge = (axis, sign) => Math.min(Math.max(center[axis] + (sign * size[axis]) / 2, 0), imageSize[axis]);
  return [getEdge(0, -1), getEdge(1, -1), getEdge(0, 1), getEdge(1, 1)].map((value) => Math.round(10 * value) / 10);
}
