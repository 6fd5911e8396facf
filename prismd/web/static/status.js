// The daemon's status as rows of chips.

import { chip, number, shape } from "./dom.js";

const LOW_DISK_BYTES = 5e9;
const gigabytes = (bytes) => `${number(bytes / 1e9)} GB`;

export function rigChips({ laser, recording, disk }) {
  const chips = [];
  if (laser.armed) chips.push(chip(`LASERS ARMED for ${Math.ceil(laser.remaining_s)} s`, "bad"));
  else if (laser.sources.length) chips.push(chip("Lasers disarmed: prismd ctl arm --for SECONDS", "warn"));
  chips.push(recording.active ? chip(`Recording ${gigabytes(recording.bytes)}`, "good") : chip("Not recording"));
  if (disk) chips.push(chip(`${gigabytes(disk.free_bytes)} free`, disk.free_bytes < LOW_DISK_BYTES ? "warn" : ""));
  return chips;
}

// The losses are the whole flight's, across restarts.
export function sourceChips(source, picture, { frames = 0, outages = 0 } = {}) {
  const chips = source.state === "running" ? [] : [chip(source.state, "warn")];
  if (source.restarts) chips.push(chip(`${source.restarts} restarts`, "warn"));
  if (source.states.georeference?.fix === false) chips.push(chip("No position fix", "warn"));
  if (outages) chips.push(chip(`${outages} gap${outages > 1 ? "s" : ""} of unknown length`, "warn"));
  if (frames || !outages) chips.push(chip(`${frames} frames lost`, frames ? "warn" : ""));
  if (!source.frames_in) return [...chips, chip("No frames")];
  chips.push(chip(`${number(source.frames_per_s)} frames/s`));
  if (source.latency_ms.p99 !== null) chips.push(chip(`p99 ${number(source.latency_ms.p99)} ms`));
  if (typeof picture?.saturated === "number") {
    chips.push(chip(`${number(100 * picture.saturated)}% saturated`, picture.saturated > 0.001 ? "warn" : ""), histogram(picture.histogram));
  }
  const provider = Object.values(source.states).find((values) => values.provider)?.provider;
  return provider ? [...chips, chip(provider)] : chips;
}

// From black to saturation. Heights are square roots, so that a small bright part shows.
function histogram(counts) {
  const tallest = Math.max(...counts);
  const drawing = shape("svg", { class: "histogram", viewBox: `0 -1 ${counts.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": "Histogram of raw values" });
  drawing.append(shape("path", { d: `M0 0${counts.map((count) => `V${-Math.sqrt(count / tallest)}h1`).join("")}V0` }));
  return drawing;
}
