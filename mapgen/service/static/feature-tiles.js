// Tiles of buildings and roads, drawn as the filters say.

import { style } from "./filters.js";
import { intersects, isLine, lines } from "./geometry.js";
import { map } from "./map.js";
import { CanvasTiles, TILE_PX, tileBounds } from "./tiles.js";

const CLICK_WIDTH_PX = 12;
const DASHES_PX = [6, 5];

/** The option `load(coords, signal)` gives a tile's FeatureCollection. */
export const FeatureTiles = CanvasTiles.extend({
  options: { className: "features" },

  getEvents() {
    return { ...CanvasTiles.prototype.getEvents.call(this), filters: () => this.canvases.forEach(paint) };
  },

  async fill(canvas, signal) {
    const collection = await this.options.load(canvas.coords, signal);
    if (signal.aborted) return;
    canvas.thinned = Boolean(collection.thinned);
    canvas.shapes = collection.features.map((feature) => ({ feature, path: trace(feature, canvas.coords) }));
    paint(canvas);
  },

  /** A feature comes once for each tile that it crosses. */
  featuresInView() {
    const view = map.getBounds();
    const features = this.inView().flatMap((canvas) => shown(canvas).map(({ feature }) => feature));
    return features.filter((feature) => intersects(feature, view));
  },

  featureAt(place) {
    const canvas = this.inView().find(({ coords }) => tileBounds(coords).contains(place));
    if (!canvas) return undefined;
    const { x, y } = toPixel(place, canvas.coords);
    const probe = new OffscreenCanvas(1, 1).getContext("2d");
    probe.lineWidth = CLICK_WIDTH_PX;
    const shapes = shown(canvas);
    const inside = ({ feature, path }) => !isLine(feature) && probe.isPointInPath(path, x, y, "evenodd");
    return (shapes.find(inside) ?? shapes.find(({ path }) => probe.isPointInStroke(path, x, y)))?.feature;
  },
});

function shown(canvas) {
  return (canvas.shapes ?? []).filter(({ feature }) => style(feature));
}

function paint(canvas) {
  const pen = canvas.getContext("2d");
  const { z } = canvas.coords;
  pen.reset();
  pen.scale(canvas.width / TILE_PX, canvas.height / TILE_PX);
  pen.lineJoin = pen.lineCap = "round";
  for (const { feature, path } of shown(canvas)) {
    const { colour, dashed } = style(feature);
    pen.fillStyle = pen.strokeStyle = colour;
    pen.setLineDash(dashed ? DASHES_PX : []);
    if (isLine(feature)) {
      pen.lineWidth = z >= 17 ? 3 : z >= 14 ? 2 : 1;
    } else {
      pen.lineWidth = z >= 17 ? 2 : 1;
      pen.globalAlpha = dashed || feature.properties.change ? 0.1 : 0.3; // a change is judged by what is under it
      pen.fill(path, "evenodd");
      pen.globalAlpha = 1;
    }
    pen.stroke(path);
  }
}

function toPixel(place, coords) {
  return L.CRS.EPSG3857.latLngToPoint(place, coords.z).subtract([coords.x * TILE_PX, coords.y * TILE_PX]);
}

function trace(feature, coords) {
  const path = new Path2D();
  for (const line of lines(feature)) {
    const [first, ...rest] = line.map((place) => toPixel(place, coords));
    path.moveTo(first.x, first.y);
    rest.forEach(({ x, y }) => path.lineTo(x, y));
  }
  return path;
}
