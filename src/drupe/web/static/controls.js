// Buttons and dialogs that the steps share.

import { getPreviewUrl, sendRequest } from "./api.js";
import { h } from "./dom.js";
import { t } from "./i18n.js";
import { createIcon } from "./icons.js";
import { showToast } from "./toast.js";

const OBJECT_URL_LIFETIME_MS = 60_000;
const THUMBNAIL_RETRY_DELAY_MS = 3000;

/** Wrap an event handler so that its errors are shown in a toast. */
export const catchErrors = (handler) => async (event) => {
  try {
    await handler(event);
  } catch (error) {
    showToast(error.message);
  }
};

/**
 * Create a button that ignores clicks while its handler is pending.
 * @param {string} label
 * @param {() => *} onClick May be asynchronous.
 * @param {{icon?: string, variant?: "primary" | "danger" | "borderless"}} [options]
 */
export function createButton(label, onClick, { icon, variant } = {}) {
  const button = h("button.button", { type: "button" }, icon && createIcon(icon), h("span", {}, label));
  if (variant) button.classList.add(variant);
  button.onclick = catchErrors(async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      await onClick();
    } finally {
      button.ariaBusy = null;
    }
  });
  return button;
}

/** Create a button that shows only `icon`. `label` is its tooltip and accessible name. */
export function createIconButton(icon, label, onClick) {
  const attributes = { type: "button", title: label, "aria-label": label, onclick: catchErrors(onClick) };
  return h("button.icon-button", attributes, createIcon(icon));
}

/** Create a button that saves the response of GET `path` as `fileName`, or shows its error. */
export function createDownloadButton(label, path, fileName, variant) {
  async function downloadFile() {
    const href = URL.createObjectURL(await (await sendRequest("GET", path)).blob());
    h("a", { href, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
  }
  return createButton(label, downloadFile, { icon: "download", variant });
}

/**
 * Create a button that opens a file chooser.
 * @param {string} label
 * @param {object} inputAttributes Attributes of the hidden file input.
 * @param {(files: File[]) => *} onSelect
 * @param {object} [buttonOptions] As in `createButton`.
 * @returns {HTMLElement[]} The button and the input.
 */
export function createFilePicker(label, inputAttributes, onSelect, buttonOptions) {
  const input = h("input", { type: "file", hidden: true, ...inputAttributes });
  input.onchange = catchErrors(() => {
    const files = [...input.files];
    input.value = ""; // so that selecting the same files fires another change event
    return onSelect(files);
  });
  return [createButton(label, () => input.click(), buttonOptions), input];
}

/** Create the lazily loaded thumbnail of an element of `state.files`. It is blank until loading succeeds. */
export function createThumbnail(file) {
  const src = getPreviewUrl(file, "thumbnail");
  const image = h("img", { src, alt: "", loading: "lazy" });
  let failureCount = 0;
  image.onerror = () => {
    image.removeAttribute("src");
    if (!file.fault)
      setTimeout(() => image.isConnected && (image.src = src), THUMBNAIL_RETRY_DELAY_MS * ++failureCount);
  };
  return image;
}

/** Create a link to the step `stepName`, styled as a primary button. */
export const createStepLink = (stepName, label) =>
  h("a.button.primary", { href: `#${stepName}` }, label, createIcon("right"));

/** Create the heading of a step. */
export const createHeading = (title, subtitle) => h(".heading", {}, h("h1", {}, title), h("p", {}, subtitle));

/** Create a titled section. `description` may be null. */
export const createCard = (title, description, ...children) =>
  h("section.card", {}, h("h2", {}, title), description && h("p.muted", {}, description), ...children);

/** Create a centered message for an empty or error state, followed by `actions`. */
export const createNotice = (text, ...actions) => h(".notice", {}, h("p", {}, text), ...actions);

/**
 * Show a modal dialog.
 * @param {string} title
 * @param {HTMLElement} content
 * @param {string} [confirmLabel] The label of the action. Without it, the only button is Close.
 * @param {"danger" | "primary"} [variant] The style of the action's button.
 * @returns {Promise<boolean>} Whether the action was confirmed.
 */
export function showDialog(title, content, confirmLabel, variant = "danger") {
  const buttons = [createButton(confirmLabel ? t("Cancel") : t("Close"), () => dialog.close())];
  if (confirmLabel) buttons.push(createButton(confirmLabel, () => dialog.close("confirm"), { variant }));
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), content, h(".actions.end", {}, buttons));
  dialog.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing || !event.target.matches("input")) return;
    event.preventDefault();
    dialog.close("confirm");
  };
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "confirm");
    };
  });
}
