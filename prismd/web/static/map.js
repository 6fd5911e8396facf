// The map, in metres east and south, or in the pixels of a file that has no positions.

import { ask, byId, element, lookOf } from "./dom.js";

const MOST_MARKS = 1500;
const METRES_PER_DEGREE = 111320;
const BREAK_NS = 1e9;
const colourOf = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const latLng = ([x, y]) => L.latLng(-y, x);

export class GroundMap {
  constructor(list) {
    const map = L.map("map", { crs: L.CRS.Simple, minZoom: -8, maxZoom: 10, zoomSnap: 0, attributionControl: false, preferCanvas: true, zoomAnimation: false });
    map.createPane("imagery").style.zIndex = 300;
    Object.assign(map.createPane("gaps").style, { zIndex: 450, pointerEvents: "none" }); // above the marks
    Object.assign(this, { list, map, marks: L.layerGroup().addTo(map), areas: L.layerGroup().addTo(map), images: [] });
    this.scale = L.control.scale({ imperial: false });
    const corner = Object.assign(L.control({ position: "topright" }), { onAdd: () => element("div", "bar", element("span", "quiet"), element("button", "", "Show all")) });
    [this.note, this.fitButton] = corner.addTo(map).getContainer().children;
    this.fitButton.onclick = () => this.fit();
    L.DomEvent.disableClickPropagation(this.fitButton);
    map.setView([0, 0], 0).on("moveend", () => this.moved());
    map.on("click", ({ containerPoint }) => {
      const away = (row) => map.latLngToContainerPoint(latLng(row.at)).distanceTo(containerPoint);
      const [nearest] = this.drawn.filter((row) => away(row) < 24).sort((a, b) => away(a) - away(b));
      if (nearest) list.choose(nearest);
    });
    for (const name of ["pointerdown", "wheel", "keydown"]) byId("map").addEventListener(name, () => (this.following = false));
    new ResizeObserver(() => map.invalidateSize() && this.following && this.fit()).observe(byId("map"));
  }

  reset(survey) {
    Object.assign(this, { survey, layer: null, origin: null, drawn: [], swaths: new Map(), strips: [], gaps: [], track: [], following: true, extent: L.latLngBounds([]) });
    this.showLayer(survey ? Object.keys(survey.layers)[0] : "");
  }

  showLayer(layer) {
    if (layer === this.layer || layer === undefined) return;
    this.layer = layer;
    for (const image of this.images.splice(0)) image?.remove();
    layer ? this.scale.remove() : this.scale.addTo(this.map);
    if (this.survey) this.extent = L.latLngBounds(this.survey.layers[layer].map(latLng));
    this.drawGround(true);
    if (this.survey) this.fetchImage(0, this.extent, 1000 / Math.max(...this.survey.layers[layer][1].map((end, axis) => end - this.survey.layers[layer][0][axis])));
  }

  // A rig's places are measured from the first of them.
  at(lon, lat) {
    const [lon0, lat0] = (this.origin ??= [lon, lat]);
    const place = [(((lon - lon0 + 540) % 360) - 180) * METRES_PER_DEGREE * Math.cos((lat0 * Math.PI) / 180), (lat0 - lat) * METRES_PER_DEGREE];
    this.extent.extend(latLng(place));
    return place;
  }

  take(event) {
    if (event.type === "gap") {
      this.gaps.push(event);
      for (const strip of this.strips.slice(-600)) markLoss(strip, event);
    } else if (event.type === "pose") {
      this.track.push(latLng(this.at(event.lon, event.lat)));
    } else {
      const { source, time_ns: time, values } = event;
      const now = { time, frame: values.frame, ends: [values.left, values.right].map((end) => latLng(this.at(...end))) };
      const before = this.swaths.get(source);
      this.swaths.set(source, now);
      if (!before) return;
      const broken = now.frame <= before.frame || Math.abs(time - before.time) > BREAK_NS * (now.frame === before.frame + 1 ? 30 : 1);
      const strip = { source, before, now, kind: broken ? "missed" : "examined" };
      for (const gap of this.gaps.slice(-200)) markLoss(strip, gap);
      this.strips.push(strip);
    }
  }

  drawGround(refit = this.following) {
    byId("ground").hidden = !this.extent.isValid();
    this.areas.clearLayers();
    const shapes = { examined: [], partly: [], missed: this.layer ? [] : (this.survey?.missed.map((rings) => rings.map((ring) => ring.map(latLng))) ?? []) };
    for (const { kind, before, now } of this.strips) shapes[kind].push([[...before.ends, ...now.ends.toReversed()]]);
    for (const [kind, polygons] of Object.entries(shapes)) {
      const style = { color: colourOf(kind), weight: kind === "examined" ? 1 : 2, fillOpacity: kind === "examined" ? 1 : 0.35, fillRule: this.survey ? "evenodd" : "nonzero" };
      L.polygon(polygons, { ...style, interactive: false, pane: kind === "examined" ? "imagery" : "gaps" }).addTo(this.areas);
    }
    L.polyline(this.track, { color: "#fff", weight: 1, interactive: false, pane: "imagery" }).addTo(this.areas);
    refit ? this.fit() : this.drawMarks();
  }

  fit() {
    this.following = true;
    if (this.extent.isValid()) this.map.invalidateSize().fitBounds(this.extent, { padding: [12, 12], maxZoom: 7, animate: false });
  }

  reveal(row) {
    if (row?.at) {
      this.showLayer(row.layer ?? "");
      this.map.panInside(latLng(row.at), { padding: [10, 10], animate: false });
    }
    this.drawMarks();
  }

  moved() {
    this.drawMarks();
    clearTimeout(this.timer);
    if (this.survey) this.timer = setTimeout(() => this.fetchImage(1, this.map.getBounds(), 2 ** this.map.getZoom()), 100);
  }

  async fetchImage(slot, bounds, zoom) {
    const { layer } = this;
    const box = [bounds.getWest(), -bounds.getNorth(), bounds.getEast(), -bounds.getSouth()];
    const found = await ask(`ground?${new URLSearchParams({ layer, box, zoom })}`).catch(() => null);
    if (!found || layer !== this.layer) return;
    this.images[slot]?.remove();
    this.images[slot] = L.imageOverlay(found.image, found.box.map(latLng), { pane: "imagery", zIndex: slot }).addTo(this.map);
  }

  // Hollow, so that the ground shows through.
  drawMarks() {
    const [view, { chosen, shown }] = [this.map.getBounds(), this.list];
    const isHere = (row) => row?.at && (row.layer ?? "") === this.layer;
    const inView = shown.filter((row) => isHere(row) && view.contains(latLng(row.at)));
    const [radius, colours] = [inView.length > 200 ? 3 : 6, {}];
    this.drawn = inView.slice(0, MOST_MARKS);
    this.note.textContent = [this.layer, inView.length > MOST_MARKS && `First ${MOST_MARKS} of ${inView.length} here: zoom in`].filter(Boolean).join(" · ");
    this.marks.clearLayers();
    for (const row of this.drawn.toReversed()) {
      const color = (colours[lookOf(row)] ??= colourOf(lookOf(row)));
      L.circleMarker(latLng(row.at), { radius, color, weight: radius / 3, fill: false, interactive: false }).addTo(this.marks);
    }
    if (isHere(chosen)) L.circleMarker(latLng(chosen.at), { radius: 12, color: "#fff", fill: false, interactive: false }).addTo(this.marks);
  }
}

function markLoss(strip, gap) {
  const { source, before, now } = strip;
  if (gap.source !== source || gap.first > now.frame || gap.first + gap.count < before.frame || Math.abs(gap.time_ns - now.time) > 60e9) return;
  strip.kind = gap.pixels && strip.kind !== "missed" ? "partly" : "missed";
}
