"""Run as a script: lays out each DOT text of the JSON list on standard input."""

import json
import sys

import pygraphviz

if __name__ == "__main__":
    graphs = (pygraphviz.AGraph(string=text) for text in json.load(sys.stdin))
    json.dump([json.loads(each.draw(format="json0", prog="dot")) for each in graphs], sys.stdout)
