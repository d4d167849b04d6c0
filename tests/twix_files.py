"""Small Siemens files of the VD/VE kind, in the layouts that twixtools defines."""

import struct

import numpy as np
from twixtools import hdr_def, mdh_def

PROTOCOL = {
    "sKSpace.lBaseResolution": 64,
    "sKSpace.lPhaseEncodingLines": 64,
    "sKSpace.ucTrajectory": 1,
    "sKSpace.ucDimension": 2,
    "sSliceArray.asSlice[0].dReadoutFOV": 192.0,
    "sSliceArray.asSlice[0].dPhaseFOV": 192.0,
    "sSliceArray.asSlice[0].dThickness": 5.0,
    "sFastImaging.lTurboFactor": 8,
    "alTR[0]": 2000000,
}


def _block(flags=(), data=None, line=0, stamp=0, payload=b"", **counters):
    head = mdh_def.Scan_header()
    for flag in flags:
        mdh_def.add_flag(head, flag)
    if data is not None:
        (head.UsedChannels, head.SamplesInScan), head.CenterCol = data.shape, data.shape[1] // 2
        head.Counter.Lin, head.CenterLin, head.TimeStamp = line, 32, stamp
        head.Counter.Seg, head.SliceData.Quaternion[0] = counters.get("segment", 0), 1
        payload = b"".join(bytes(32) + channel.astype("<c8").tobytes() for channel in data)
    mdh_def.set_dma_len(head, len(bytes(head)) + len(payload))
    return bytes(head) + payload


def _measurement(readouts, protocol):
    text = "### ASCCONV BEGIN ###\n" + "".join(f"{key} = {value}\n" for key, value in protocol.items())
    text = (text + "### ASCCONV END ###\n").encode()
    header = b"MeasYaps\0" + struct.pack("<I", len(text)) + text
    header += bytes(-(len(header) + 8) % 32)
    blocks = [_block(**readout) for readout in [*readouts, {"flags": ["ACQEND"], "payload": bytes(160)}]]
    whole = struct.pack("<II", len(header) + 8, 1) + header + b"".join(blocks)
    return whole + bytes(-len(whole) % 512)


def write_twix(path, *measurements, **protocol):
    """Each measurement is a list of readouts."""
    parts = [_measurement(readouts, PROTOCOL | protocol) for readouts in measurements]
    table = np.zeros(1, hdr_def.MultiRaidFileHeader)
    table["hdr"]["count_"] = len(parts)
    table["entry"]["len_"][0, : len(parts)] = [len(part) for part in parts]
    table["entry"]["off_"][0, : len(parts)] = np.cumsum([10240] + [len(part) for part in parts[:-1]])
    path.write_bytes(table.tobytes().ljust(10240, b"\0") + b"".join(parts))
    return path
