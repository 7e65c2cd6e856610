// The list of files that were not added, with buttons to retry and to dismiss them.

import { createButton } from "../controls.js";
import { h, setChildren, skipIfUnchanged } from "../dom.js";
import { t } from "../i18n.js";
import { dismissFailedUploads, retryFailedUploads, uploadState } from "../uploads.js";

/**
 * Create the list, which is hidden while it is empty.
 * @returns {{element: HTMLElement, render: () => void}}
 */
export function createUploadFailureList() {
  const element = h(".notice.warning", { role: "alert" });
  const renderFailures = skipIfUnchanged((messages, canRetry) => {
    const items = messages.map((message) => h("li", {}, message));
    const buttons = [
      canRetry && createButton(t("Try again"), retryFailedUploads),
      createButton(t("Dismiss"), dismissFailedUploads),
    ];
    element.hidden = !messages.length;
    const title = h("b", {}, t("Not added: {0}", messages.length));
    setChildren(element, title, h("ul", {}, items), h(".actions", {}, buttons));
  });

  function render() {
    const { failures } = uploadState;
    const canRetry = failures.some(({ file }) => file);
    renderFailures(
      failures.map(({ error }) => error),
      canRetry,
    );
  }
  return { element, render };
}
