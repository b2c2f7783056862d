// Draws the bytes in use over time. Each column of pixels shows its highest and lowest point, so no
// zoom level hides a spike.

/** Where times and sizes fall on the canvas. */
class Plot {
  /** @param {Viewport} view @param {number} ceiling @param {number} width @param {number} height */
  constructor(view, ceiling, width, height) {
    this.view = view;
    this.ceiling = ceiling;
    this.left = 62;
    this.right = Math.max(width - 10, this.left + 1);
    this.top = 20;
    this.bottom = height - 22;
  }

  /** @type {(time: number) => number} */
  x(time) {
    return this.left + ((time - this.view.start) / this.view.span) * (this.right - this.left);
  }

  /** @type {(bytes: number) => number} */
  y(bytes) {
    return this.bottom - Math.min(bytes / this.ceiling, 1) * (this.bottom - this.top);
  }

  /** @type {(x: number) => number} */
  timeAt(x) {
    return this.view.start + clamp((x - this.left) / (this.right - this.left), 0, 1) * this.view.span;
  }
}

/**
 * The top of the scale. A limit or a request far above the peak would flatten the curve, and is left off.
 * @type {(curve: Curve, limit: number | null) => number}
 */
function ceilingOf(curve, limit) {
  const peak = Math.max(curve.bytes[curve.peak], 8);
  const wanted = [limit ?? 0, ...curve.failures.map((failure) => failure.bytes + failure.request)];
  return 1.04 * wanted.reduce((top, bytes) => (bytes <= 4 * peak ? Math.max(top, bytes) : top), peak);
}

/** @type {(surface: Surface, plot: Plot) => void} */
function paintAxes({ context, colour, width }, plot) {
  const byteStep = 2 ** Math.ceil(Math.log2(plot.ceiling / 6));
  context.textAlign = "right";
  for (let bytes = 0; bytes <= plot.ceiling; bytes += byteStep) {
    context.fillStyle = colour("line");
    context.fillRect(plot.left, Math.round(plot.y(bytes)), plot.right - plot.left, 1);
    context.fillStyle = colour("muted");
    context.fillText(formatBytes(bytes), plot.left - 8, plot.y(bytes));
  }
  const { start, end, span } = plot.view;
  const labelWidth = context.measureText(formatCount(end)).width;
  const rough = Math.max((span * (labelWidth + 40)) / (plot.right - plot.left), 1);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const timeStep = decade * ([1, 2, 5].find((factor) => factor * decade >= rough) ?? 10);
  context.textAlign = "center";
  // Loop over a count rather than over times: above 2^53, adding a step may not change a time, and would never end.
  for (let tick = 0; tick <= span / timeStep; tick++) {
    const time = (Math.ceil(start / timeStep) + tick) * timeStep;
    if (time > end) break;
    context.fillRect(Math.round(plot.x(time)), plot.bottom, 1, 4);
    context.fillText(formatCount(time), Math.min(plot.x(time), width - labelWidth / 2), plot.bottom + 13);
  }
}

/** @type {(surface: Surface, plot: Plot, curve: Curve) => void} */
function paintCurve({ context, colour }, plot, { times, bytes }) {
  const line = new Path2D();
  let point = floorIndex(times, plot.view.start);
  let level = bytes[point];
  line.moveTo(plot.left, plot.y(level));
  for (point++; point < times.length && times[point] <= plot.view.end; ) {
    const column = Math.round(plot.x(times[point]));
    line.lineTo(column, plot.y(level));
    let low = Infinity;
    let high = 0;
    for (; point < times.length && Math.round(plot.x(times[point])) === column; point++) {
      level = bytes[point];
      low = Math.min(low, level);
      high = Math.max(high, level);
    }
    for (const value of [high, low, level]) line.lineTo(column, plot.y(value));
  }
  line.lineTo(plot.right, plot.y(level));

  const area = new Path2D(line);
  area.lineTo(plot.right, plot.bottom);
  area.lineTo(plot.left, plot.bottom);
  context.fillStyle = colour("accent-wash");
  context.fill(area);
  context.strokeStyle = colour("accent");
  context.lineWidth = 1.25;
  context.lineJoin = "round";
  context.stroke(line);
}

/** @type {(surface: Surface, plot: Plot, limit: number) => void} */
function paintLimit({ context, colour }, plot, limit) {
  context.fillStyle = colour("muted");
  context.textAlign = "left";
  if (limit > plot.ceiling) {
    context.fillText(`\u2191 limit ${formatBytes(limit)}`, plot.left + 4, plot.top - 10);
    return;
  }
  const y = Math.round(plot.y(limit));
  for (let x = plot.left; x < plot.right; x += 8) context.fillRect(x, y, 4, 1);
  context.fillText(`limit ${formatBytes(limit)}`, plot.left + 4, y - 8);
}

/**
 * Draws each failure as a vertical line. A bar on it starts at the bytes in use, and is as tall as the request.
 * @type {(surface: Surface, plot: Plot, curve: Curve) => void}
 */
function paintFailures({ context, colour }, plot, curve) {
  const visible = curve.failures.filter((failure) => plot.view.contains(failure.time));
  if (visible.length === 0) return;
  context.fillStyle = colour("danger");
  let x = -1;
  for (const { time, bytes, request } of visible) {
    if (Math.round(plot.x(time)) === x) continue;
    x = Math.round(plot.x(time));
    context.fillRect(x, plot.top - 4, 1, plot.bottom - plot.top + 4);
    context.fillRect(x - 3, plot.y(bytes + request), 7, Math.max(plot.y(bytes) - plot.y(bytes + request), 3));
  }
  const label = visible.length === 1 ? `${formatBytes(visible[0].request)} failed` : counted(visible.length, "failure");
  context.textAlign = "right";
  context.font = `bold ${context.font}`;
  context.fillText(label, Math.max(x + 4, plot.left + 110 + context.measureText(label).width), plot.top - 12);
}

/** @type {(surface: Surface, view: Viewport, curve: Curve, limit: number | null, cursor: number) => Plot} */
function paintTimeline(surface, view, curve, limit, cursor) {
  const { context, colour } = surface;
  const plot = new Plot(view, ceilingOf(curve, limit), surface.width, surface.height);
  paintAxes(surface, plot);
  paintCurve(surface, plot, curve);
  if (limit !== null) paintLimit(surface, plot, limit);
  paintFailures(surface, plot, curve);
  if (cursor >= 0 && view.contains(curve.times[cursor])) {
    const x = Math.round(plot.x(curve.times[cursor]));
    context.fillStyle = colour("text");
    context.fillRect(x, plot.top, 1, plot.bottom - plot.top);
    context.beginPath();
    context.arc(x + 0.5, plot.y(curve.bytes[cursor]), 3.5, 0, 2 * Math.PI);
    context.fill();
  }
  return plot;
}
