"""Read exports with their formats' own definitions, and print each total.

Usage: view_exports.py SPEEDSCOPE_SCHEMA
"""

import json
import sys
from collections import defaultdict

import jsonschema
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent


def speedscope():
    file = json.load(open("speedscope"))
    jsonschema.validate(file, json.load(open(sys.argv[1])))
    for profile in file["profiles"]:
        assert len(profile["samples"]) == len(profile["weights"])
        assert max(map(max, profile["samples"])) < len(file["shared"]["frames"])
    return sum(sum(profile["weights"]) for profile in file["profiles"])


def perfetto():
    trace = Trace.FromString(open("perfetto", "rb").read())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "a field is not in Perfetto's schema"
    names, tracks, stacks, times, total = set(), set(), defaultdict(list), defaultdict(int), 0
    for packet in trace.packet:
        names.update(name.iid for name in packet.interned_data.event_names)
        tracks.add(packet.track_descriptor.uuid)
        event = packet.track_event
        if not packet.HasField("track_event"):
            continue
        assert event.track_uuid in tracks and packet.timestamp >= times[event.track_uuid]
        times[event.track_uuid], stack = packet.timestamp, stacks[event.track_uuid]
        assert event.name_iid in names or event.type in (TrackEvent.TYPE_SLICE_END, TrackEvent.TYPE_COUNTER)
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            stack.append(packet.timestamp)
        elif event.type == TrackEvent.TYPE_SLICE_END:
            begun = stack.pop()
            total += 0 if stack else (packet.timestamp - begun) // 1000
        elif event.type == TrackEvent.TYPE_INSTANT:
            total += event.debug_annotations[0].uint_value
    assert not any(stacks.values())
    return total


def firefox():
    file = json.load(open("firefox"))
    weights = sum(sum(thread["samples"]["weight"]) for thread in file["threads"])
    return round(weights * file["meta"]["interval"] * 1000)


print(speedscope(), perfetto(), firefox())
