// The map and the spectrum, drawn on canvases.

import { number } from "./dom.js";

const COLOURS = { examined: "#46637f", partly: "#f5b942", missed: "#ff5c5c", found: "#27e0ff", quiet: "#9aa6b5" };
const METRES_PER_DEGREE = 111320;

function prepare(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  return { pen, width, height };
}

function trace(pen, points) {
  pen.beginPath();
  for (const point of points) pen.lineTo(...point);
}

const span = (values) => values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);

// Returns where each candidate was drawn. Ground with no swath on it was not examined.
export function drawMap(canvas, { track, strips, candidates, isChosen }) {
  const { pen, width, height } = prepare(canvas);
  const places = [...track, ...strips.flatMap((strip) => strip.corners), ...candidates.map((d) => [d.lon, d.lat])];
  const [lon0, lat0] = places[0];
  const east = (lon) => (((lon - lon0 + 540) % 360) - 180) * METRES_PER_DEGREE * Math.cos((lat0 * Math.PI) / 180);
  const north = (lat) => (lat - lat0) * METRES_PER_DEGREE;
  const [west, far] = span(places.map(([lon]) => east(lon)));
  const [south, top] = span(places.map(([, lat]) => north(lat)));
  const scale = Math.min((width - 30) / Math.max(far - west, 5), (height - 50) / Math.max(top - south, 5));
  const at = ([lon, lat]) => [
    width / 2 + (east(lon) - (west + far) / 2) * scale,
    height / 2 - 8 - (north(lat) - (south + top) / 2) * scale,
  ];
  for (const kind of ["examined", "partly", "missed"]) {
    pen.fillStyle = pen.strokeStyle = COLOURS[kind];
    for (const strip of strips.filter((each) => each.kind === kind)) {
      trace(pen, strip.corners.map(at));
      pen.fill();
      pen.stroke();
    }
  }
  pen.strokeStyle = pen.fillStyle = "#fff";
  trace(pen, track.map(at));
  pen.stroke();
  const drawn = candidates.map((detection) => ({ detection, place: at([detection.lon, detection.lat]) }));
  for (const { detection, place } of drawn) {
    pen.fillStyle = isChosen(detection) ? "#fff" : COLOURS.found;
    pen.beginPath();
    pen.arc(...place, isChosen(detection) ? 6 : 3, 0, 7);
    pen.fill();
  }
  const bar = 10 ** Math.floor(Math.log10(width / 2 / scale));
  pen.fillStyle = COLOURS.quiet;
  pen.fillRect(10, height - 10, bar * scale, 2);
  pen.fillText(`${bar} m`, 10, height - 15);
  pen.fillText("N ↑", width - 32, 18);
  return drawn;
}

export function drawSpectrum(canvas, { wavelength_nm: nm, pixel, around, units }) {
  const { pen, width, height } = prepare(canvas);
  const axis = nm.length ? nm : pixel.map((_, band) => band);
  const [first, last] = span(axis);
  const [low, high] = span([0, ...pixel, ...around].filter(Number.isFinite));
  const bottom = height - 18;
  for (const [values, colour] of [[around, COLOURS.partly], [pixel, COLOURS.found]]) {
    pen.strokeStyle = colour;
    const points = values.map((value, band) => [
      38 + ((axis[band] - first) / (last - first)) * (width - 42),
      bottom - ((value - low) / (high - low)) * (bottom - 6),
    ]);
    trace(pen, points.filter((_, band) => values[band] !== null));
    pen.stroke();
  }
  pen.fillStyle = COLOURS.quiet;
  pen.fillText(number(high), 0, 12);
  pen.fillText(number(low), 0, bottom);
  pen.fillText(number(first), 38, height - 2);
  if (units !== "unknown") pen.fillText(units, 44, 12);
  pen.textAlign = "right";
  pen.fillText(`${number(last)}${nm.length ? " nm" : ""}`, width, height - 2);
}
