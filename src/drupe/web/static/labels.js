// Display texts for blocks, trees and the detector's warnings.

import { t } from "./i18n.js";

export const DEFAULT_BLOCK_NAME = "all";

/** Return a block's display name. A label that already says "block" gets no prefix. */
export function formatBlockName(name) {
  if (name === DEFAULT_BLOCK_NAME) return t("Whole orchard");
  return /(?<![a-z])block(?![a-z])|地块/i.test(name) ? name : t("Block {0}", name);
}

/** Return a tree's display name, with its block and row if it has them. */
export function formatTreeName({ block, row, tree }) {
  return [
    block && block !== DEFAULT_BLOCK_NAME && formatBlockName(block),
    row && (/(?<![a-z])row(?![a-z])|行/i.test(row) ? row : t("Row {0}", row)),
    /(?<![a-z])tree(?![a-z])|树/i.test(tree) ? tree : t("Tree {0}", tree),
  ]
    .filter(Boolean)
    .join(" · ");
}

/** Return advice for a detector's warning, which has the form "cause: measurement". */
export function formatWarning(warning) {
  const adviceByCause = {
    "fruit too small": t("The fruit are very small. Take the photo closer, or at a higher resolution."),
    "too dark": t("The photo is very dark. Take it in more light."),
    "many borderline boxes": t("The model is unsure of many fruit. Check this photo."),
  };
  return adviceByCause[warning.split(":")[0]] ?? warning;
}
