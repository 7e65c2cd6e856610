// A paginated list with keyed rows. Rows are reused between renders, which preserves focus and unsaved input.

import { createIconButton } from "./controls.js";
import { h, setText } from "./dom.js";
import { t } from "./i18n.js";

const PAGE_SIZE = 60;

/**
 * Create a list that renders one page of items at a time.
 * @param {string} name Identifies the list, whose page index is restored after Back or a reload.
 * @param {HTMLElement} container The parent of the rows.
 * @param {(item: *) => string | number} getKey Identifies an item across renders.
 * @param {(item: *) => {element: HTMLElement, render: (item: *) => void}} createRow
 * @returns {{element: HTMLElement, render: (items: Array) => void}}
 */
export function createPaginatedList(name, container, getKey, createRow) {
  let items = [];
  let rowByKey = new Map();
  let pageIndex = Number(sessionStorage[`page ${name}`] ?? 0);
  const previousButton = createIconButton("left", t("Previous page"), () => changePage(-1));
  const nextButton = createIconButton("right", t("Next page"), () => changePage(1));
  const rangeText = h("span");
  const pagination = h(".pagination", {}, previousButton, rangeText, nextButton);

  function changePage(offset) {
    sessionStorage[`page ${name}`] = pageIndex += offset;
    render(items);
    container.scrollTop = 0;
    container.scrollIntoView({ block: "start" });
  }

  function render(newItems) {
    items = newItems;
    const lastPageIndex = Math.max(0, Math.ceil(items.length / PAGE_SIZE) - 1);
    pageIndex = Math.min(pageIndex, lastPageIndex);
    const startIndex = pageIndex * PAGE_SIZE;
    const pageItems = items.slice(startIndex, startIndex + PAGE_SIZE);

    const previousRows = rowByKey;
    rowByKey = new Map(pageItems.map((item) => [getKey(item), previousRows.get(getKey(item)) ?? createRow(item)]));
    for (const [key, row] of previousRows) if (!rowByKey.has(key)) row.element.remove();
    pageItems.forEach((item, index) => {
      const row = rowByKey.get(getKey(item));
      row.render(item);
      const currentChild = container.children[index] ?? null;
      if (currentChild !== row.element) container.insertBefore(row.element, currentChild);
    });

    pagination.hidden = lastPageIndex === 0;
    previousButton.disabled = pageIndex === 0;
    nextButton.disabled = pageIndex === lastPageIndex;
    setText(rangeText, t("{0} to {1} of {2}", startIndex + 1, startIndex + pageItems.length, items.length));
  }
  return { element: h("div", {}, container, pagination), render };
}
