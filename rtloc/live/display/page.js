const COLOURS = ["#4cc9f0", "#f08cd8", "#ffd166"];
const MAIN = "#6ee7a0", FAINT = "#344154", LABEL = "#93a1b3";
const SECONDS = 15;
const byId = (id) => document.getElementById(id);
let history = [];

function degrees(azimuth) {
  const whole = Math.round(azimuth);
  return `${["−", "", "+"][Math.sign(whole) + 1]}${Math.abs(whole)}°`;
}

function canvas(id) {
  const element = byId(id), pen = element.getContext("2d");
  pen.clearRect(0, 0, element.width, element.height);
  Object.assign(pen, { font: "28px system-ui, sans-serif", textAlign: "center", textBaseline: "middle", lineCap: "round" });
  return [pen, element.width, element.height];
}

function line(pen, from, to, colour, width) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width });
  pen.beginPath();
  pen.moveTo(...from);
  pen.lineTo(...to);
  pen.stroke();
}

function disc(pen, at, radius, colour) {
  pen.fillStyle = colour;
  pen.beginPath();
  pen.arc(...at, radius, 0, 2 * Math.PI);
  pen.fill();
}

function write(pen, at, text, colour) {
  pen.fillStyle = colour;
  pen.fillText(text, ...at);
}

const isCircle = (state) => state.directions.at(-1) > 90;
const WORDS = { 90: "left", 0: "ahead", "-90": "right", 180: "behind" };

function drawDial(state) {
  const [pen, width, height] = canvas("dial");
  const [centre, size] = isCircle(state) ? [height / 2, 235] : [height - 50, 450];
  const at = (azimuth, radius) => {
    const angle = (azimuth * Math.PI) / 180;
    return [width / 2 - size * radius * Math.sin(angle), centre - size * radius * Math.cos(angle)];
  };
  state.posterior.forEach((p, index) => {
    const azimuth = state.directions[index], length = state.active ? 0.3 * Math.sqrt(p) : 0;
    line(pen, at(azimuth, 0.99 - length), at(azimuth, 1), FAINT, 10);
    if (azimuth % 30 === 0) write(pen, at(azimuth, isCircle(state) ? 1.2 : 1.16), WORDS[azimuth] ?? degrees(azimuth), LABEL);
  });
  if (state.azimuth !== null) {
    for (const tail of [at(0, 0), at(state.azimuth - 3, 0.8), at(state.azimuth + 3, 0.8)]) {
      line(pen, tail, at(state.azimuth, 0.9), state.active ? MAIN : FAINT, 10);
    }
  }
  state.talkers.forEach((azimuth, column) => {
    if (azimuth === null) return;
    disc(pen, at(azimuth, 1), 26, COLOURS[column]);
    write(pen, at(azimuth, 1), column + 1, "#10151c");
  });
  for (const [azimuth, distance, radius] of [[0, 0, 34], [0, 0.075, 9], [90, 0.078, 9], [-90, 0.078, 9]]) {
    disc(pen, at(azimuth, (distance * 450) / size), radius, LABEL);
  }
}

function drawMap(now, range) {
  const [pen, width, height] = canvas("map");
  const x = (time) => width - 10 - ((now - time) / SECONDS) * (width - 110);
  const y = (azimuth) => height / 2 - (azimuth / (1.09 * range)) * (height / 2);
  for (let azimuth = -range; azimuth <= range; azimuth += range / 2) {
    line(pen, [100, y(azimuth)], [width, y(azimuth)], FAINT, 1);
    write(pen, [45, y(azimuth)], degrees(azimuth), LABEL);
  }
  for (const state of history) {
    pen.fillStyle = MAIN;
    state.posterior.forEach((p, index) => {
      pen.globalAlpha = 0.5 * Math.sqrt(p);
      if (state.active && p > 0.005) pen.fillRect(x(state.time) - 4, y(state.directions[index] + 2.5), 8, y(0) - y(5));
    });
    pen.globalAlpha = 1;
    state.talkers.forEach((azimuth, column) => azimuth !== null && disc(pen, [x(state.time), y(azimuth)], 2, COLOURS[column]));
    if (state.active) disc(pen, [x(state.time), y(state.azimuth)], 5, MAIN);
  }
}

function show(state) {
  history = [...history.filter(({ time }) => time < state.time && time > state.time - SECONDS), state];
  const away = Math.abs(state.azimuth);
  const side = away < 2.5 ? "ahead" : away > 135 ? "behind" : state.azimuth > 0 ? "left" : "right";
  const texts = {
    source: state.source,
    talker: state.active ? `${degrees(state.azimuth)} ${side}` : "nobody",
    confidence: state.confidence.toFixed(2),
    "left-name": state.level_names[0],
    "right-name": state.level_names[1],
    left: `${Math.round(state.levels[0])} dBFS`,
    right: `${Math.round(state.levels[1])} dBFS`,
    talkers: state.talkers.map((azimuth) => (azimuth === null ? "–" : degrees(azimuth))).join("  /  "),
    load: `${Math.round(100 * state.load)}%`,
    dropped: `${state.dropped.toFixed(2)} s; driver ${state.lost.toFixed(2)} s`,
    trouble: state.trouble,
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
  byId("confidence-bar").value = state.confidence;
  [byId("left-bar").value, byId("right-bar").value] = state.levels;
  drawDial(state);
  drawMap(state.time, isCircle(state) ? 180 : 90);
}

const events = new EventSource("events");
events.onmessage = (event) => show(JSON.parse(event.data));
events.onerror = () => {
  byId("talker").textContent = "stopped";
  byId("trouble").textContent = "rtloc is not running. This page resumes when rtloc starts again.";
};
