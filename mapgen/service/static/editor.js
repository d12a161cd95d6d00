// Drawing a Polygon or a LineString, and moving, adding and removing its corners.

import { isLine, lines } from "./geometry.js";
import { map } from "./map.js";

const HANDLE_PX = 24; // what a finger can hit; the style sheet draws a smaller dot in it
const LOOK = { color: "#fff", weight: 2, fillOpacity: 0.1, interactive: false };

export class ShapeEditor {
  #isLine;
  #rings; // lists of LatLngs; a polygon's do not repeat their first corner
  #shape;
  #handles = L.layerGroup().addTo(map);
  #onClosed;

  /** A feature without points is drawn by `addCorner`. A click on the first corner then calls `onClosed`. */
  constructor(feature, onClosed) {
    this.#isLine = isLine(feature);
    this.#rings = lines(feature).map((line) => (this.#isLine ? line : line.slice(0, -1)));
    this.isNew = !this.#rings[0].length;
    this.#onClosed = onClosed;
    this.#shape = (this.#isLine ? L.polyline : L.polygon)([], LOOK).addTo(map);
    map.doubleClickZoom.disable();
    this.#redraw();
  }

  get fewestCorners() {
    return this.#isLine ? 2 : 3;
  }

  /** Null while it has too few corners. */
  get geometry() {
    if (this.#rings[0].length < this.fewestCorners) return null;
    const points = (places) => places.map(({ lat, lng }) => [lng, lat]);
    return this.#isLine
      ? { type: "LineString", coordinates: points(this.#rings[0]) }
      : { type: "Polygon", coordinates: this.#rings.map((ring) => points([...ring, ring[0]])) };
  }

  addCorner(place) {
    this.#rings[0].push(place);
    this.#redraw();
  }

  removeLastCorner() {
    this.#rings[0].pop();
    this.#redraw();
  }

  remove() {
    this.#shape.remove();
    this.#handles.remove();
    map.doubleClickZoom.enable();
  }

  #redraw() {
    this.#shape.setLatLngs(this.#rings);
    this.#handles.clearLayers();
    for (const ring of this.#rings) {
      ring.forEach((_, index) => {
        this.#addCornerHandle(ring, index);
        if (!this.isNew && !(this.#isLine && index === ring.length - 1)) this.#addSideHandle(ring, index);
      });
    }
  }

  #addCornerHandle(ring, index) {
    const handle = this.#addHandle(ring, index, ring[index], { className: "handle corner", zIndexOffset: 1000 });
    handle.on("click", () => this.isNew && !this.#isLine && index === 0 && this.geometry && this.#onClosed());
    handle.on("contextmenu", ({ originalEvent }) => {
      originalEvent.preventDefault();
      if (!this.isNew && ring.length <= this.fewestCorners) return;
      ring.splice(index, 1);
      this.#redraw();
    });
  }

  /** Dragging the middle of a side makes a corner there. */
  #addSideHandle(ring, index) {
    const middle = L.latLngBounds(ring[index], ring[(index + 1) % ring.length]).getCenter();
    const handle = this.#addHandle(ring, index + 1, middle, { className: "handle side" });
    handle.on("dragstart", () => ring.splice(index + 1, 0, middle));
  }

  #addHandle(ring, index, place, { className, zIndexOffset = 0 }) {
    const icon = L.divIcon({ className, iconSize: [HANDLE_PX, HANDLE_PX] });
    const handle = L.marker(place, { icon, zIndexOffset, draggable: true, keyboard: false }).addTo(this.#handles);
    handle.on("drag", () => {
      ring[index] = handle.getLatLng();
      this.#shape.setLatLngs(this.#rings);
    });
    return handle.on("dragend", () => this.#redraw());
  }
}
