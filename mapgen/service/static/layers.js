// Leaflet layers. Tiles are fetched by script, so that they carry the token and their errors have a cause.

import { get } from "./api.js";

const TILE_PX = 256;
const CLICK_WIDTH_PX = 12;

/** A layer of canvases. A subclass gives `fill(canvas, signal)`. Fires "progress" as tiles come and go. */
const CanvasTiles = L.GridLayer.extend({
  initialize(options) {
    L.setOptions(this, { noWrap: true, updateWhenZooming: false, ...options });
    this.pending = 0;
    this.canvases = new Set();
    this.on("tileunload", ({ tile }) => {
      tile.request.abort();
      this.canvases.delete(tile);
    });
  },

  createTile(coords, done) {
    const canvas = document.createElement("canvas");
    canvas.width = canvas.height = Math.round(TILE_PX * devicePixelRatio);
    canvas.coords = coords;
    canvas.request = new AbortController();
    const { signal } = canvas.request;
    this.canvases.add(canvas);
    this.count(1);
    this.fill(canvas, signal)
      .then(
        () => signal.aborted || done(null, canvas),
        (error) => signal.aborted || done(error, canvas),
      )
      .finally(() => this.count(-1));
    return canvas;
  },

  count(change) {
    this.pending += change;
    this.fire("progress");
  },
});

export const ImageryTiles = CanvasTiles.extend({
  async fill(canvas, signal) {
    const reply = await get(L.Util.template("v1/imagery/{z}/{x}/{y}.png", canvas.coords), signal);
    const picture = await createImageBitmap(await reply.blob());
    canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
  },
});

/** Options: `load(coords, signal)` gives a tile's FeatureCollection, and `colour(feature)` null to hide one. */
export const FeatureTiles = CanvasTiles.extend({
  async fill(canvas, signal) {
    const collection = await this.options.load(canvas.coords, signal);
    canvas.thinned = Boolean(collection.thinned);
    canvas.shapes = collection.features.map((feature) => ({ feature, path: trace(feature, canvas.coords) }));
    this.paint(canvas);
  },

  repaint() {
    this.canvases.forEach((canvas) => this.paint(canvas));
  },

  paint(canvas) {
    const pen = canvas.getContext("2d");
    const { z } = canvas.coords;
    pen.reset();
    pen.scale(canvas.width / TILE_PX, canvas.height / TILE_PX);
    pen.lineJoin = pen.lineCap = "round";
    for (const { feature, path } of this.shown(canvas)) {
      pen.fillStyle = pen.strokeStyle = this.options.colour(feature);
      if (isRoad(feature)) {
        pen.lineWidth = z >= 17 ? 3 : z >= 14 ? 2 : 1;
      } else {
        pen.lineWidth = z >= 17 ? 2 : 1;
        pen.globalAlpha = 0.3;
        pen.fill(path, "evenodd");
        pen.globalAlpha = 1;
      }
      pen.stroke(path);
    }
  },

  shown(canvas) {
    return (canvas.shapes ?? []).filter(({ feature }) => this.options.colour(feature));
  },

  /** The canvases that are on the screen. Leaflet keeps others around them, and from the last zoom. */
  inView() {
    if (!this._map) return [];
    const view = this._map.getBounds();
    return [...this.canvases].filter(
      ({ coords }) => coords.z === this._map.getZoom() && view.intersects(tileBounds(coords)),
    );
  },

  featuresInView() {
    const features = this.inView().flatMap((canvas) => this.shown(canvas).map(({ feature }) => feature));
    const once = new Map(features.map((feature) => [feature.properties.id, feature]));
    return [...once.values()].filter((feature) => this._map.getBounds().intersects(featureBounds(feature)));
  },

  featureAt(place) {
    const canvas = this.inView().find(({ coords }) => tileBounds(coords).contains(place));
    if (!canvas) return undefined;
    const { x, y } = toPixel(place, canvas.coords);
    const probe = new OffscreenCanvas(1, 1).getContext("2d");
    probe.lineWidth = CLICK_WIDTH_PX;
    const shapes = this.shown(canvas);
    const inside = ({ feature, path }) => !isRoad(feature) && probe.isPointInPath(path, x, y, "evenodd");
    return (shapes.find(inside) ?? shapes.find(({ path }) => probe.isPointInStroke(path, x, y)))?.feature;
  },
});

export function tileBounds(coords) {
  const corner = (x, y) => L.CRS.EPSG3857.pointToLatLng(L.point(x * TILE_PX, y * TILE_PX), coords.z);
  return L.latLngBounds(corner(coords.x, coords.y), corner(coords.x + 1, coords.y + 1));
}

export function featureBounds(feature) {
  return L.latLngBounds(L.GeoJSON.coordsToLatLngs(lines(feature)[0]));
}

function isRoad(feature) {
  return feature.geometry.type === "LineString";
}

function lines(feature) {
  return isRoad(feature) ? [feature.geometry.coordinates] : feature.geometry.coordinates;
}

function toPixel(place, coords) {
  return L.CRS.EPSG3857.latLngToPoint(place, coords.z).subtract([coords.x * TILE_PX, coords.y * TILE_PX]);
}

function trace(feature, coords) {
  const path = new Path2D();
  for (const line of lines(feature)) {
    const [first, ...rest] = L.GeoJSON.coordsToLatLngs(line).map((place) => toPixel(place, coords));
    path.moveTo(first.x, first.y);
    rest.forEach(({ x, y }) => path.lineTo(x, y));
  }
  return path;
}
