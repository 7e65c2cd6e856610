// The annotation editor: a canvas with pointer and keyboard input, and its toolbars.

import { createIconButton } from "../controls.js";
import { h, setText } from "../dom.js";
import { t } from "../i18n.js";
import { submitEdit } from "../outbox.js";
import { state } from "../state.js";
import {
  addAnnotation,
  canResizeLast,
  findAnnotationAt,
  getCenter,
  resizeLastAnnotation,
  toggleAnnotation,
} from "./annotations.js";
import { AnnotationCanvas } from "./canvas.js";
import { addGestureListeners } from "./gestures.js";

const ZOOM_FACTOR = 1.5;
const RESIZE_FACTOR = 1.15;
const MIN_REGION_FRACTION = 0.05; // of the image's width and height
// These are in screen pixels.
const HIT_AREA_PX = { precise: { minRadius: 7, margin: 5 }, touch: { minRadius: 14, margin: 7 } };
const KEYBOARD_PAN_PX = { coarse: 60, fine: 8 };
const DEFAULT_BOX_SIZE_PX = 40;

/**
 * Create the editor of one image.
 * @param {object} file An element of `state.files`.
 * @param {object} store The result of `getAnnotationStore(file)`.
 * @param {() => string} getNewLabel Returns the class name for a new annotation.
 * @param {() => void} onImageLoad Called when the image is first displayed.
 * @returns {{element: HTMLElement, render: (region: number[] | null) => void, dispose: () => void}}
 */
export function createAnnotationEditor(file, store, getNewLabel, onImageLoad) {
  const canvas = new AnnotationCanvas(file, onImageLoad);
  const { viewport } = canvas;
  let areAnnotationsHidden = false;
  let focusedIndex = null;
  let regionCorners = null; // the normalized corners so far, while a region is being drawn

  function panView(offset) {
    viewport.panBy(offset);
    canvas.requestRedraw();
  }

  function zoomView(factor, anchor) {
    viewport.zoomBy(factor, anchor);
    canvas.requestRedraw();
  }

  function fitView() {
    viewport.fitToScreen();
    canvas.requestRedraw();
  }

  /** Center the next (1) or previous (-1) annotation, in left-to-right order. */
  function focusAdjacentAnnotation(direction) {
    const centers = canvas.annotations.map(getCenter).sort((a, b) => a[0] - b[0]);
    if (!centers.length) return;
    focusedIndex = focusedIndex === null ? Math.min(direction, 0) : focusedIndex + direction;
    viewport.setCenter(centers.at(focusedIndex % centers.length));
    canvas.requestRedraw();
  }

  /** Toggle the annotation at `imagePoint`, or add one if there is none or `forceAdd` is set. */
  function editAtPoint(imagePoint, forceAdd, { minRadius, margin } = HIT_AREA_PX.precise) {
    const { imageSize, scale } = viewport;
    if (!store.current || !canvas.hasImage) return;
    const normalizedPoint = imagePoint.map((value, axis) => value / imageSize[axis]);
    if (regionCorners) return addRegionCorner(normalizedPoint);
    const bounds = canvas.region ?? [0, 0, 1, 1];
    if (normalizedPoint.some((value, axis) => value < bounds[axis] || value > bounds[axis + 2])) return;
    if (areAnnotationsHidden) return toggleVisibility();
    const { annotations } = store.current;
    const target = !forceAdd && findAnnotationAt(annotations, imagePoint, minRadius / scale, margin / scale);
    store.update({
      annotations: target
        ? toggleAnnotation(annotations, target)
        : addAnnotation(annotations, imagePoint, getNewLabel(), imageSize, DEFAULT_BOX_SIZE_PX / scale),
    });
  }

  const saveRegion = (region) => void submitEdit("PUT", `/work/files/${file.id}/region`, { region });

  function toggleRegion() {
    if (canvas.region) return saveRegion(null);
    regionCorners = regionCorners ? null : [];
    render();
  }

  function addRegionCorner(point) {
    regionCorners.push(point.map((value) => Math.min(Math.max(value, 0), 1)));
    if (regionCorners.length === 2) {
      const [[x1, y1], [x2, y2]] = regionCorners;
      const region = [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
      const isTooSmall = Math.min(region[2] - region[0], region[3] - region[1]) < MIN_REGION_FRACTION;
      regionCorners = isTooSmall ? [regionCorners[1]] : null; // as after a double click
      if (!isTooSmall) saveRegion(region);
    }
    render();
  }

  function resizeAnnotation(factor) {
    if (!canResizeLast(canvas.annotations)) return;
    store.update({ annotations: resizeLastAnnotation(canvas.annotations, factor, viewport.imageSize) });
  }

  function toggleVisibility() {
    areAnnotationsHidden = !areAnnotationsHidden;
    render();
  }

  function handleKeyDown(event) {
    const distance = event.shiftKey ? KEYBOARD_PAN_PX.fine : KEYBOARD_PAN_PX.coarse;
    const action = {
      arrowleft: () => panView([distance, 0]),
      arrowright: () => panView([-distance, 0]),
      arrowup: () => panView([0, distance]),
      arrowdown: () => panView([0, -distance]),
      "+": () => zoomView(ZOOM_FACTOR),
      "=": () => zoomView(ZOOM_FACTOR),
      "-": () => zoomView(1 / ZOOM_FACTOR),
      0: fitView,
      enter: () => editAtPoint(viewport.center, event.shiftKey),
      " ": () => editAtPoint(viewport.center, event.shiftKey),
      n: () => focusAdjacentAnnotation(1),
      p: () => focusAdjacentAnnotation(-1),
      h: toggleVisibility,
      "[": () => resizeAnnotation(1 / RESIZE_FACTOR),
      "]": () => resizeAnnotation(RESIZE_FACTOR),
    }[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    element.classList.add("keyboard-mode");
    action();
  }

  const undoButton = createIconButton("undo", t("Undo"), () => store.undo());
  const redoButton = createIconButton("redo", t("Redo"), () => store.redo());
  const visibilityButton = createIconButton("eye", t("Hide the rings"), toggleVisibility);
  const regionButton = createIconButton("crop", t("Count only a part of the photo"), toggleRegion);
  const resizeToolbar = h(
    ".toolbar.top",
    {},
    createIconButton("minus", t("Smaller ring"), () => resizeAnnotation(1 / RESIZE_FACTOR)),
    t("Ring size"),
    createIconButton("plus", t("Larger ring"), () => resizeAnnotation(RESIZE_FACTOR)),
  );
  const hint = h("p.hint", { role: "status" });
  const zoomButtons = [
    createIconButton("minus", t("Zoom out"), () => zoomView(1 / ZOOM_FACTOR)),
    createIconButton("plus", t("Zoom in"), () => zoomView(ZOOM_FACTOR)),
    createIconButton("fit", t("Show the whole photo"), fitView),
  ];
  const element = h(
    ".editor",
    {},
    h(".canvas-container", {}, canvas.element, h(".crosshair"), resizeToolbar, hint),
    h(".toolbar", {}, undoButton, redoButton, h("hr"), zoomButtons, h("hr"), visibilityButton, regionButton),
  );
  Object.assign(canvas.element, { tabIndex: 0, role: "application", onkeydown: handleKeyDown });
  canvas.element.ariaLabel = t("The photo. Arrow keys move, and Enter removes or adds a fruit.");
  canvas.element.addEventListener("pointerdown", () => element.classList.remove("keyboard-mode"));
  addGestureListeners(canvas.element, {
    onPan: panView,
    onZoom: zoomView,
    onTap: (screenPoint, { shiftKey, pointerType }) =>
      editAtPoint(viewport.toImagePoint(screenPoint), shiftKey, HIT_AREA_PX[pointerType]),
  });

  function render(region = canvas.region) {
    if (String(region) !== String(canvas.region)) canvas.requestRedraw();
    canvas.region = region;
    regionButton.ariaPressed = String(Boolean(region || regionCorners));
    const annotations = areAnnotationsHidden ? [] : (store.current?.annotations ?? []);
    if (annotations !== canvas.annotations) canvas.requestRedraw();
    canvas.annotations = annotations;
    canvas.classNames = state.classes;
    undoButton.disabled = !store.canUndo;
    redoButton.disabled = !store.canRedo;
    visibilityButton.ariaPressed = String(areAnnotationsHidden);
    const isEdited = annotations.some((annotation) => annotation.state !== "found");
    const regionHint = regionCorners?.length
      ? t("Now tap the opposite corner.")
      : t("Tap one corner of the part to count.");
    setText(hint, regionCorners ? regionHint : t("Tap a ring to remove it, or a missed fruit to add it."));
    hint.hidden = !regionCorners && (isEdited || areAnnotationsHidden || store.current?.isChecked);
    resizeToolbar.hidden = !canResizeLast(annotations);
  }
  return { element, render, dispose: () => canvas.dispose() };
}
