// Draws what `viewer.py` packed. Slices and the 3D view are two NiiVue canvases.
const data = JSON.parse(document.getElementById("data").textContent);
const form = document.getElementById("controls");
const stage = document.getElementById("stage");
const status = document.getElementById("status");
const [width, depth, height] = data.shape;
const voxels = width * depth * height;
const ERROR_COLOURS = { extra: [255, 150, 40], missed: [60, 170, 255], confused: [235, 90, 235] };
const FLOAT32 = 16, RGBA32 = 2304;

async function unpack(base64, format = "deflate") {
  const packed = await fetch(`data:;base64,${base64}`);
  return new Response(packed.body.pipeThrough(new DecompressionStream(format))).arrayBuffer();
}

function volume(type, values, name, shape = data.shape) {
  const bytes = new Uint8Array(values.buffer);
  const file = niivue.NVImage.createNiftiArray(shape, data.spacing_mm, data.affine, type, bytes);
  return niivue.NVImage.new(file.buffer, `${name}.nii`, "gray");
}

const rgba = ([r, g, b], alpha) => (r | (g << 8) | (b << 16) | (Math.round(255 * alpha) << 24)) >>> 0;

// Fills the slices' overlay and the 3D view's solid from the controls.
function paint(mask, truth, overlay, solid) {
  const mode = form.overlay?.value ?? "mask";
  const shownAs = [0, ...data.structures.map((each) => each.within.find((own) => form[`shown${own}`].checked) ?? 0)];
  const opacity = [0, ...data.structures.map((_, index) => +form[`opacity${index + 1}`].value)];
  const colours = [[0, 0, 0], ...data.structures.map((each) => each.colour)];
  const fills = colours.map((colour, own) => rgba(colour, opacity[own]));
  const opaque = colours.map((colour, own) => rgba(colour.map((part) => 0.8 * part), own ? 1 : 0));
  const classes = mode === "truth" ? truth : mask;
  const plane = width * depth;
  overlay.fill(0);
  solid.fill(0);
  for (let at = 0; at < voxels; at++) {
    const own = shownAs[classes[at]];
    if (mode === "errors") {
      const real = shownAs[truth[at]];
      if (own === real) continue;
      const colour = ERROR_COLOURS[!real ? "extra" : !own ? "missed" : "confused"];
      overlay[at] = rgba(colour, Math.min(2.5 * opacity[own || real], 1));
      solid[at] = rgba(colour, 1);
    } else if (own) {
      overlay[at] = fills[own];
      solid[at] = opaque[own];
    }
  }
  // A clear voxel beside a structure takes its colour, or interpolation would darken the border.
  for (const step of [1, width, plane]) {
    for (let at = step; at < voxels - step; at++) {
      if (overlay[at] >>> 24) continue;
      const beside = solid[at - step] >>> 24 ? solid[at - step] : solid[at + step] >>> 24 ? solid[at + step] : 0;
      if (beside && !solid[at]) overlay[at] = solid[at] = beside & 0xffffff;
    }
  }
}

// The 3D view gets only the box around the structures, so that they fill it.
function crop(whole, part) {
  const [[left, right], [back, front], [bottom, top]] = data.solid;
  let at = 0;
  for (let z = bottom; z < top; z++) {
    for (let y = back; y < front; y++, at += right - left) {
      const row = (z * depth + y) * width;
      part.set(whole.subarray(row + left, row + right), at);
    }
  }
}

async function start() {
  const library = document.createElement("script");
  library.textContent = new TextDecoder().decode(await unpack(document.getElementById("niivue-library").textContent, "gzip"));
  document.head.append(library);
  const { Niivue, SLICE_TYPE } = niivue;
  const common = { dragAndDropEnabled: false, logLevel: "error", loadingText: "", viewModeHotKey: "", isOrientationTextVisible: false };
  const slices = new Niivue({
    ...common, isRadiologicalConvention: true, sagittalNoseLeft: true, tileMargin: 0,
    crosshairColor: [0.42, 0.5, 0.6, 1], crosshairWidthUnit: "mm", crosshairGap: 25,
    // About one pixel.
    crosshairWidth: (2.6 * Math.max(...data.shape.map((n, axis) => n * data.spacing_mm[axis]))) / stage.clientWidth,
  });
  const solid = new Niivue({ ...common, sliceType: SLICE_TYPE.RENDER, isOrientCube: true });
  await slices.attachToCanvas(document.getElementById("slices"));
  await solid.attachToCanvas(document.getElementById("solid"));

  const mask = new Uint16Array(await unpack(data.classes));
  const truth = data.truth && new Uint16Array(await unpack(data.truth));
  const scan = await volume(FLOAT32, new Float32Array(voxels), "scan");
  const overlay = await volume(RGBA32, new Uint32Array(voxels), "overlay");
  const sizes = data.solid.map(([start, stop]) => stop - start);
  const body = await volume(RGBA32, new Uint32Array(sizes[0] * sizes[1] * sizes[2]), "body", sizes);
  const uncropped = new Uint32Array(voxels);
  const words = ({ img }) => new Uint32Array(img.buffer, img.byteOffset, img.byteLength / 4);

  const changes = {
    async channel() {
      const channel = data.channels[form.channel.selectedIndex];
      const codes = new Uint8Array(await unpack(channel.codes));
      for (let at = 0; at < voxels; at++) scan.img[at] = channel.levels[codes[at]];
      changes.window();
    },
    window() {
      [scan.cal_min, scan.cal_max] = data.channels[form.channel.selectedIndex].windows[form.window.selectedIndex][1];
    },
    overlay() {
      paint(mask, truth, words(overlay), uncropped);
      crop(uncropped, words(body));
      if (truth) document.getElementById("error-key").hidden = form.overlay.value !== "errors";
    },
    view() {
      const types = { Axial: SLICE_TYPE.AXIAL, Coronal: SLICE_TYPE.CORONAL, Sagittal: SLICE_TYPE.SAGITTAL };
      const corners = [[0, 0], [0.5, 0], [0, 0.5]];
      const one = types[form.view.value];
      stage.dataset.view = form.view.value;
      slices.setCustomLayout(one === undefined
        ? Object.values(types).map((sliceType, index) => ({ sliceType, position: [...corners[index], 0.5, 0.5] }))
        : [{ sliceType: one, position: [0, 0, 1, 1] }]);
    },
  };

  await changes.channel();
  changes.overlay();
  slices.addVolume(scan);
  slices.addVolume(overlay);
  changes.window();
  changes.view();
  slices.scene.crosshairPos = slices.mm2frac(data.start_mm);
  slices.updateGLVolume();
  solid.addVolume(body);
  solid.setRenderAzimuthElevation(165, 12);
  await solid.setVolumeRenderIllumination(1);

  form.addEventListener("change", async ({ target }) => {
    stage.ariaBusy = true;
    await (changes[target.name] ?? changes.overlay)();
    if (target.name !== "view") slices.updateGLVolume();
    if (target.name === "overlay" || target.type === "checkbox") solid.updateGLVolume();
    stage.ariaBusy = false;
  });
  status.hidden = true;
  stage.ariaBusy = false;
}

start().catch((error) => {
  status.textContent = `The viewer needs a browser with WebGL 2 (${error.message}). The key slices are below.`;
});
