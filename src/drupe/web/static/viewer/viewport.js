// The pan and zoom transform between image pixels and screen (CSS) pixels.

const MAX_SCALE = 12;

/**
 * Points are [x, y] and sizes are [width, height].
 * `center` is the image point at the center of the screen, and `scale` is screen pixels per image pixel.
 */
export class Viewport {
  constructor(imageWidth, imageHeight) {
    this.imageSize = [imageWidth, imageHeight];
    this.screenSize = [1, 1];
    this.fitToScreen();
  }

  /** The largest scale at which the whole image is visible. */
  get fitScale() {
    return Math.min(this.screenSize[0] / this.imageSize[0], this.screenSize[1] / this.imageSize[1]);
  }

  fitToScreen() {
    this.scale = this.fitScale;
    this.center = this.imageSize.map((length) => length / 2);
  }

  setScreenSize(screenSize) {
    const wasFitted = this.scale <= this.fitScale;
    this.screenSize = screenSize;
    if (wasFitted) this.fitToScreen();
  }

  toImagePoint(screenPoint) {
    return screenPoint.map((value, axis) => this.center[axis] + (value - this.screenSize[axis] / 2) / this.scale);
  }

  toScreenPoint(imagePoint) {
    return imagePoint.map((value, axis) => this.screenSize[axis] / 2 + (value - this.center[axis]) * this.scale);
  }

  /** `imagePoint` is clamped to the image, so that the crosshair can reach every pixel but not leave it. */
  setCenter(imagePoint) {
    this.center = imagePoint.map((value, axis) => Math.min(Math.max(value, 0), this.imageSize[axis]));
  }

  panBy(screenOffset) {
    this.setCenter(this.center.map((value, axis) => value - screenOffset[axis] / this.scale));
  }

  /** Multiply the scale by `factor`, keeping the image point under `screenAnchor` in position. */
  zoomBy(factor, screenAnchor = this.screenSize.map((length) => length / 2)) {
    if (factor < 1 && this.scale * factor <= this.fitScale) return this.fitToScreen();
    const imageAnchor = this.toImagePoint(screenAnchor);
    this.scale = Math.min(this.scale * factor, Math.max(MAX_SCALE, this.fitScale));
    this.panBy(this.toScreenPoint(imageAnchor).map((value, axis) => screenAnchor[axis] - value));
  }
}
