// Line icons, as SVG path data in a 24×24 view box.

const ICON_PATHS = {
  photos: "M4 5h16v14H4zM4 16l5-5 4 4 3-2 4 3M15.5 9h.01",
  inspect: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l5 5M8 11l2 2 4-4",
  tree: "M12 21v-8M12 17l3-3M8 16a4.5 4.5 0 0 1-1.5-8.5 5.5 5.5 0 0 1 11 0A4.5 4.5 0 0 1 17 16M8 21h8",
  chart: "M4 20h16M7 16v-5M12 16V5M17 16V9",
  sprout: "M12 21v-9M12 13C12 8 9 6 4 6c0 5 3 7 8 7zM12 11c0-4 3-7 8-7 0 5-3 7-8 7z",
  upload: "M12 16V4M7 9l5-5 5 5M4 15v5h16v-5",
  download: "M12 4v12M7 11l5 5 5-5M4 20h16",
  folder: "M3 6h6l2 2h10v11H3z",
  phone: "M7 3h10v18H7zM11 18h2",
  undo: "M8 5L4 9l4 4M4 9h10a5 5 0 0 1 0 10h-4",
  redo: "M16 5l4 4-4 4M20 9H10a5 5 0 0 0 0 10h4",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  fit: "M4 9V4h5M20 9V4h-5M4 15v5h5M20 15v5h-5",
  eye: "M2 12c5-9 15-9 20 0-5 9-15 9-20 0zM12 9.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5z",
  left: "M15 5l-7 7 7 7",
  right: "M9 5l7 7-7 7",
  check: "M5 13l4 4 10-10",
  close: "M6 6l12 12M18 6L6 18",
  play: "M8 5l11 7-11 7z",
  camera: "M3 8h4l2-3h6l2 3h4v11H3zM12 9.5a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7z",
  crop: "M7 2v15h15M2 7h15v15",
  pencil: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  print: "M7 8V3h10v5M7 17H4V8h16v9h-3M7 13h10v8H7z",
};

/** Create the decorative SVG icon `name`, which screen readers ignore. */
export function createIcon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICON_PATHS[name]);
  svg.append(path);
  return svg;
}
