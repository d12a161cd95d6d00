// Questions about a GeoJSON Polygon or LineString.

export const isLine = ({ geometry }) => geometry.type === "LineString";

/** A line's points, or each ring's, as LatLngs. */
export function lines(feature) {
  const { coordinates } = feature.geometry;
  return L.GeoJSON.coordsToLatLngs(isLine(feature) ? [coordinates] : coordinates, 1);
}

export const featureBounds = (feature) => L.latLngBounds(lines(feature)[0]);

/** Whether the feature itself, and not just its box, reaches into the bounds. */
export function intersects(feature, bounds) {
  const [first] = isLine(feature) ? feature.geometry.coordinates : feature.geometry.coordinates[0];
  if (bounds.contains([first[1], first[0]])) return true; // the usual case, and much quicker
  const point = ({ lat, lng }) => L.point(lng, lat);
  const box = L.bounds(point(bounds.getSouthWest()), point(bounds.getNorthEast()));
  const segments = lines(feature).flatMap((line) => line.slice(1).map((end, i) => [point(line[i]), point(end)]));
  if (segments.some(([a, b]) => L.LineUtil.clipSegment(a, b, box))) return true;
  // No side comes into the box, so it lies wholly inside or outside: count the sides east of one corner.
  const { x, y } = box.min;
  const east = ([a, b]) => a.y > y !== b.y > y && x < a.x + ((y - a.y) / (b.y - a.y)) * (b.x - a.x);
  return !isLine(feature) && segments.filter(east).length % 2 === 1;
}
