"""A Node-RED flow, MQTT in to function to MQTT out, with the bundle's network in the function."""

import json
import subprocess
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

Operator = schema.BuiltinOperator
KINDS = {Operator.ADD: "add", Operator.MUL: "mul", Operator.EXP: "exp"}
# With no editor and no HTTP nodes, Node-RED opens no port at all.
SETTINGS = {
    "uiHost": "127.0.0.1",
    "httpAdminRoot": False,
    "httpNodeRoot": False,
    "credentialSecret": False,
    "telemetry": {"enabled": False, "updateNotification": False},
    "diagnostics": {"enabled": False},
    "externalModules": {"autoInstall": False, "palette": {"allowInstall": False}},
}


def install(folder: Path) -> Path:
    program = folder / "node_modules/node-red/red.js"
    if not program.exists():
        quiet = ["--silent", "--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
        subprocess.run(["npm", "install", "--prefix", folder, *quiet, "node-red@4"], check=True)
    return program


def command(program: Path, home: Path, job: dict) -> list:
    start = Path(__file__).with_name("node_red_start.js").read_text()
    constants = json.dumps(job | _network(Path(job["model"]).read_bytes()))
    broker = {"broker": "127.0.0.1", "port": job["port"], "protocolVersion": 4}
    birth = {
        "birthTopic": "softgauge/rival/status",
        "birthPayload": "online",
        "birthRetain": "true",
    }
    mqtt = {"z": "tab", "broker": "broker", "qos": "0"}
    source = {"topic": "plant/#", "datatype": "utf8", "wires": [["estimate"]]}
    function = {
        "initialize": f"const job = {constants};\n{start}",
        "func": 'return context.get("answer")(msg);',
        "outputs": 1,
        "wires": [["out"]],
    }
    flow = [
        {"id": "tab", "type": "tab"},
        {"id": "broker", "type": "mqtt-broker", **broker, **birth},
        {"id": "in", "type": "mqtt in", **mqtt, **source},
        {"id": "estimate", "type": "function", "z": "tab", **function},
        {"id": "out", "type": "mqtt out", **mqtt},
    ]
    home.mkdir(exist_ok=True)
    (home / "flows.json").write_text(json.dumps(flow))
    (home / "settings.js").write_text(f"module.exports = {json.dumps(SETTINGS)};")
    return ["node", program, "--no-telemetry", "--userDir", home, home / "flows.json"]


def _network(content: bytes) -> dict:
    """The model's operators as plain lists, with the int8 weights already widened."""
    model = schema.ModelT.InitFromPackedBuf(content)
    (graph,) = model.subgraphs
    constants = {}
    for index, tensor in enumerate(graph.tensors):
        if (data := model.buffers[tensor.buffer].data) is not None:
            if tensor.type == schema.TensorType.INT8:
                whole = np.frombuffer(data, np.int8).reshape(tensor.shape)
                constants[index] = whole * tensor.quantization.scale[:, None].astype(float)
            else:
                constants[index] = np.frombuffer(data, np.float32).astype(float)
    steps: dict[int, dict] = {}
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex].builtinCode
        inputs, output = operator.inputs.tolist(), int(operator.outputs[0])
        relu = bool(getattr(operator.builtinOptions, "fusedActivationFunction", 0))
        if code == Operator.DEQUANTIZE:
            constants[output] = constants[inputs[0]]
            continue
        if code == Operator.FULLY_CONNECTED:
            weights = constants[inputs[1]]
            bias = constants.get(inputs[2], np.zeros(len(weights)))
            step = {"kind": "dense", "inputs": inputs[:1], "weights": weights.ravel(), "bias": bias}
        elif code == Operator.ADD and _one_layer(*(steps.get(each) for each in inputs)):
            first, second = (steps.pop(each) for each in inputs)
            step = first | {key: first[key] + second[key] for key in ("weights", "bias")}
        else:
            step = {"kind": KINDS[code], "inputs": [constants.get(each, each) for each in inputs]}
        steps[output] = step | {"output": output, "relu": relu}
    return {
        "widths": [int(tensor.shape[-1]) for tensor in graph.tensors],
        "source": int(graph.inputs[0]),
        "result": int(graph.outputs[0]),
        "steps": json.loads(json.dumps(list(steps.values()), default=np.ndarray.tolist)),
    }


def _one_layer(*terms: dict | None) -> bool:
    """Whether these are int8 terms of one matrix, which floats need not keep apart."""
    linear = all(term and term["kind"] == "dense" and not term["relu"] for term in terms)
    return linear and terms[0]["inputs"] == terms[1]["inputs"]
