// Layers of tiles. They are fetched by script, so that they carry the token and their errors have a cause.

import { getBlob } from "./api.js";
import { MAX_ZOOM, map } from "./map.js";

export const TILE_PX = 256;
const FIRST_RETRY_MS = 2000;
const LONGEST_RETRY_MS = 60000;

/** A layer of canvases. A subclass gives `fill(canvas, signal)`. A tile that failed is tried again. */
export const CanvasTiles = L.GridLayer.extend({
  initialize(options) {
    L.setOptions(this, { noWrap: true, updateWhenZooming: false, maxZoom: MAX_ZOOM, ...options });
    this.canvases = new Set();
    this.retryMs = FIRST_RETRY_MS;
    this.on("tileunload", ({ tile }) => {
      tile.request?.abort();
      this.canvases.delete(tile);
    });
  },

  getEvents() {
    const events = L.GridLayer.prototype.getEvents.call(this);
    const moveend = () => {
      events.moveend.call(this);
      this.reload();
    };
    return { ...events, moveend };
  },

  createTile(coords, done) {
    const canvas = document.createElement("canvas");
    canvas.width = canvas.height = Math.round(TILE_PX * devicePixelRatio);
    Object.assign(canvas, { coords, done });
    this.canvases.add(canvas);
    this.load(canvas);
    return canvas;
  },

  /** A canvas has a `request` while it loads, and an `error` until it next succeeds. */
  async load(canvas) {
    canvas.request?.abort();
    const { signal } = (canvas.request = new AbortController());
    canvas.stale = false;
    map.fire("tiles");
    const error = await this.fill(canvas, signal).then(() => null, (failure) => failure);
    if (signal.aborted) return map.fire("tiles");
    Object.assign(canvas, { request: null, error, stale: Boolean(error) });
    if (error) {
      this.retryLater();
    } else {
      canvas.done?.(null, canvas);
      canvas.done = null; // Leaflet would fade the tile in again
    }
    map.fire("tiles");
  },

  /** Load every tile again, each when it is next in view. Until then it shows what it had. */
  refresh() {
    this.canvases.forEach((canvas) => (canvas.stale = true));
    this.reload();
  },

  reload() {
    const distance = ({ coords }) => tileBounds(coords).getCenter().distanceTo(map.getCenter());
    const stale = this.inView().filter((canvas) => canvas.stale);
    stale.sort((a, b) => distance(a) - distance(b)).forEach((canvas) => this.load(canvas));
  },

  retryLater() {
    this.retry ??= setTimeout(() => {
      this.retry = null;
      const failing = this.inView().some((canvas) => canvas.error);
      this.retryMs = failing ? Math.min(2 * this.retryMs, LONGEST_RETRY_MS) : FIRST_RETRY_MS;
      this.reload();
    }, this.retryMs);
  },

  /** The canvases that are on the screen. Leaflet keeps others around them, and from the last zoom. */
  inView() {
    if (!this._map) return [];
    const [view, zoom] = [this._map.getBounds(), this._map.getZoom()];
    return [...this.canvases].filter(({ coords }) => coords.z === zoom && view.overlaps(tileBounds(coords)));
  },
});

export const ImageryTiles = CanvasTiles.extend({
  options: { route: "imagery" },

  async fill(canvas, signal) {
    const blob = await getBlob(L.Util.template(`v1/${this.options.route}/{z}/{x}/{y}.png`, canvas.coords), signal);
    canvas.getContext("2d").drawImage(await createImageBitmap(blob), 0, 0, canvas.width, canvas.height);
  },
});

export function tileBounds(coords) {
  const corner = (x, y) => L.CRS.EPSG3857.pointToLatLng(L.point(x * TILE_PX, y * TILE_PX), coords.z);
  return L.latLngBounds(corner(coords.x, coords.y), corner(coords.x + 1, coords.y + 1));
}
