// Render an image and its annotations on a canvas.

import { HttpError, getPreviewUrl, sendRequest, sleep } from "../api.js";
import { h } from "../dom.js";
import { showToast } from "../toast.js";
import { isActive } from "./annotations.js";
import { Viewport } from "./viewport.js";

const CLASS_COLORS = ["#00f0ff", "#ff50ff", "#ff8c00", "#788cff"]; // rare in foliage and fruit
const STATE_COLORS = { added: "#ffeb00", removed: "#ffffff" };
const BACKGROUND_COLOR = "#101814";
const OUTLINE_COLOR = "#000a";
const RETRY_DELAY_MS = 1500;
const EXCLUDED_AREA_COLOR = "#101814b0";
const MAX_PIXEL_RATIO = 2;
const RING_PADDING_PX = 1.5;
const MIN_OUTLINED_RADIUS_PX = 8;
const CROSS_RADIUS_RATIO = 0.7;

/** Draws active annotations as ellipses, and removed ones as crosses. Call `requestRedraw` after any change. */
export class AnnotationCanvas {
  element = h("canvas");
  annotations = [];
  classNames = [];
  region = null; // the normalized left, top, right and bottom
  #file;
  #onImageLoad;
  #context = this.element.getContext("2d", { alpha: false });
  #bitmapByPreviewSize = {}; // null while loading
  #pixelRatio = 0;
  #animationFrameId = null;
  #isDisposed = false;
  #resizeObserver = new ResizeObserver(() => this.#handleResize());

  /**
   * @param {object} file An element of `state.files`.
   * @param {() => void} onImageLoad Called when the image is first displayed.
   */
  constructor(file, onImageLoad) {
    this.#onImageLoad = onImageLoad;
    this.#file = file;
    this.viewport = new Viewport(file.width, file.height);
    this.#resizeObserver.observe(this.element);
    this.#loadPreview("screen");
  }

  get hasImage() {
    return Boolean(this.#bitmapByPreviewSize.screen);
  }

  /** Stop drawing, and free the decoded images. */
  dispose() {
    this.#isDisposed = true;
    this.#resizeObserver.disconnect();
    cancelAnimationFrame(this.#animationFrameId);
    for (const bitmap of Object.values(this.#bitmapByPreviewSize)) bitmap?.close();
  }

  /** Draw in the next animation frame, at most once. */
  requestRedraw() {
    this.#animationFrameId ??= requestAnimationFrame(() => {
      this.#animationFrameId = null;
      this.#drawFrame();
    });
  }

  async #loadPreview(size) {
    if (size in this.#bitmapByPreviewSize) return;
    this.#bitmapByPreviewSize[size] = null;
    try {
      const response = await sendRequest("GET", getPreviewUrl(this.#file, size));
      const bitmap = await createImageBitmap(await response.blob());
      if (this.#isDisposed) return bitmap.close();
      this.#bitmapByPreviewSize[size] = bitmap;
      this.element.dataset.preview = size;
      this.requestRedraw();
      if (size === "screen") this.#onImageLoad();
    } catch (error) {
      if (error instanceof HttpError && !error.isRetryable) return showToast(error.message);
      await sleep(RETRY_DELAY_MS);
      delete this.#bitmapByPreviewSize[size];
      if (!this.#isDisposed) this.#loadPreview(size);
    }
  }

  #handleResize() {
    const { width, height } = this.element.getBoundingClientRect();
    if (!width || !height) return;
    this.#pixelRatio = Math.min(devicePixelRatio, MAX_PIXEL_RATIO);
    this.element.width = Math.round(width * this.#pixelRatio);
    this.element.height = Math.round(height * this.#pixelRatio);
    this.viewport.setScreenSize([width, height]);
    this.#drawFrame();
  }

  #drawFrame() {
    if (!this.#pixelRatio) return;
    const { imageSize, screenSize, scale } = this.viewport;
    const { screen: screenBitmap, full: fullBitmap } = this.#bitmapByPreviewSize;
    const requiredWidth = Math.min(imageSize[0], imageSize[0] * scale * this.#pixelRatio);
    const needsFullSize = screenBitmap && screenBitmap.width < requiredWidth;
    if (needsFullSize) this.#loadPreview("full");
    const bitmap = (needsFullSize && fullBitmap) || screenBitmap;

    const context = this.#context;
    const origin = this.viewport.toScreenPoint([0, 0]);
    context.setTransform(this.#pixelRatio, 0, 0, this.#pixelRatio, 0, 0);
    context.fillStyle = BACKGROUND_COLOR;
    context.fillRect(0, 0, ...screenSize);
    if (bitmap) context.drawImage(bitmap, ...origin, ...imageSize.map((length) => length * scale));
    if (this.region) this.#shadeOutsideRegion();
    for (const annotation of this.annotations) this.#drawAnnotation(annotation, origin);
  }

  #shadeOutsideRegion() {
    const { imageSize, screenSize } = this.viewport;
    const xyxy = this.region.map((value, index) => value * imageSize[index % 2]);
    const [[x1, y1], [x2, y2]] = [xyxy.slice(0, 2), xyxy.slice(2)].map((point) => this.viewport.toScreenPoint(point));
    const context = this.#context;
    context.beginPath();
    context.rect(0, 0, ...screenSize);
    context.rect(x1, y1, x2 - x1, y2 - y1);
    context.fillStyle = EXCLUDED_AREA_COLOR;
    context.fill("evenodd");
  }

  #drawAnnotation(annotation, [originX, originY]) {
    const { scale, screenSize } = this.viewport;
    const [x1, y1, x2, y2] = annotation.xyxy;
    const x = originX + ((x1 + x2) / 2) * scale;
    const y = originY + ((y1 + y2) / 2) * scale;
    const radiusX = ((x2 - x1) / 2) * scale + RING_PADDING_PX;
    const radiusY = ((y2 - y1) / 2) * scale + RING_PADDING_PX;
    if (x + radiusX < 0 || y + radiusY < 0 || x - radiusX > screenSize[0] || y - radiusY > screenSize[1]) return;

    const context = this.#context;
    context.beginPath();
    if (isActive(annotation)) context.ellipse(x, y, radiusX, radiusY, 0, 0, 2 * Math.PI);
    else {
      for (const sign of [-1, 1]) {
        context.moveTo(x - CROSS_RADIUS_RATIO * radiusX, y - sign * CROSS_RADIUS_RATIO * radiusY);
        context.lineTo(x + CROSS_RADIUS_RATIO * radiusX, y + sign * CROSS_RADIUS_RATIO * radiusY);
      }
    }
    const lineWidth = Math.min(Math.max(radiusX / 7, 1.5), 3);
    if (radiusX > MIN_OUTLINED_RADIUS_PX) this.#strokePath(OUTLINE_COLOR, lineWidth + 2);
    this.#strokePath(STATE_COLORS[annotation.state] ?? this.#getClassColor(annotation.label), lineWidth);
  }

  #getClassColor(className) {
    return CLASS_COLORS[Math.max(this.classNames.indexOf(className), 0) % CLASS_COLORS.length];
  }

  #strokePath(color, lineWidth) {
    this.#context.strokeStyle = color;
    this.#context.lineWidth = lineWidth;
    this.#context.stroke();
  }
}
