// Pictures with boxes and legends, and the plot of spectra.

import { element, lookOf, number, shape } from "./dom.js";

export function showPicture(holder, picture, rows, least, { choose, chosen } = {}) {
  const [x, y, width, height] = picture.extent;
  const count = picture.panels.length;
  holder.style.setProperty("--columns", count === 4 ? 2 : count);
  holder.style.setProperty("--tallest", count === 4 ? "30vh" : "40vh");
  holder.style.setProperty("--shape", width / height);
  while (holder.children.length > count) holder.lastChild.remove();
  picture.panels.forEach((panel, index) => {
    if (!holder.children[index]) {
      const frame = element("div", "frame", element("img", ""), shape("svg", { preserveAspectRatio: "none" }));
      holder.append(element("figure", "", frame, element("figcaption", "")));
    }
    const [image, overlay, caption] = holder.children[index].querySelectorAll("img, svg, figcaption");
    if (image.src !== panel.image) Object.assign(image, { src: panel.image, alt: panel.title });
    overlay.setAttribute("viewBox", `${x} ${y} ${width} ${height}`);
    overlay.replaceChildren(...rows.map((row) => box(row, least * width, row === chosen, choose)));
    caption.replaceChildren(element("b", "", panel.title), ...legend(panel.legend));
  });
}

// Drawn a little wide, so that it hides none of a small object and a finger can hit it.
function box(row, margin, isChosen, choose) {
  const [x0, y0, x1, y1] = row.box;
  const size = { x: x0 - margin, y: y0 - margin, width: x1 - x0 + 2 * margin, height: y1 - y0 + 2 * margin };
  const outline = shape("rect", { ...size, class: `${lookOf(row)} ${isChosen ? "chosen" : ""}` });
  outline.onpointerdown = () => choose?.(row);
  return outline;
}

function legend(scale) {
  if (!scale) return [];
  const ramp = element("span", "ramp");
  ramp.style.background = `linear-gradient(to right, ${scale.stops.map(([b, g, r]) => `rgb(${r} ${g} ${b})`)})`;
  const [low, high] = [scale.low, scale.high].map((end) => element("span", "", `${+end.toPrecision(3)}${scale.unit}`));
  return [low, ramp, high, element("span", "", `· ${scale.invalid}: no value`)];
}

export function plot(spectrum) {
  const { axis, unit, light } = spectrum;
  const names = { ground: "nearby ground", target: light < 1 ? `target in ${Math.round(100 * light)}% light` : "target", pixel: "this pixel" };
  const curves = Object.keys(names).filter((name) => spectrum[name]);
  const values = [0, ...curves.flatMap((name) => spectrum[name])].filter(Number.isFinite);
  const [first, last, low, high] = [Math.min(...axis), Math.max(...axis), Math.min(...values), Math.max(...values)];
  const drawing = shape("svg", { class: "spectrum", viewBox: "-42 -4 346 128" });
  for (const name of curves) {
    const steps = spectrum[name].map((value, band, all) => {
      const point = [(300 * (axis[band] - first)) / (last - first || 1), (105 * (high - value)) / (high - low || 1)];
      return value === null ? "" : `${(all[band - 1] ?? null) === null ? "M" : "L"}${point}`;
    });
    drawing.append(shape("path", { class: name, d: steps.join("") }));
  }
  for (const [text, x, y] of [[number(high), -4, 8], [number(low), -4, 105], [number(first), 20, 121], [`${number(last)} ${unit}`, 302, 121]]) {
    drawing.appendChild(shape("text", { x, y })).textContent = text;
  }
  return [drawing, element("p", "key", ...curves.flatMap((name) => [element("span", name, names[name]), " "]))];
}
