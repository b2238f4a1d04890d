"""The parts of `make benchmark` that need no peer and no data."""

from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks.peers import chart
from benchmarks.peers.bench import Figure
from benchmarks.peers.embedding_cache import CachedEmbedder
from benchmarks.peers.results import read_results, save_result
from benchmarks.peers.systems import poimen
from benchmarks.retrieval_sets import Question


def test_a_document_is_ranked_by_its_best_chunk():
    question = Question("?", {"right": 1})
    assert question.ndcg(["right", "wrong"]) == 1
    assert question.ndcg(["wrong", "wrong", "other", "right"]) == pytest.approx(0.5)


def test_a_kept_vector_is_the_models_own(tmp_path, model):
    texts = ["Use port 8081.", "Backups run at night."]
    CachedEmbedder("int8", tmp_path).embed(texts[:1])
    assert np.array_equal(CachedEmbedder("int8", tmp_path).embed(texts), model.embed(texts))


@pytest.mark.slow
def test_a_driver_finds_what_its_store_was_filled_with(tmp_path, model):
    notes = {"ports": "Use port 8081.", "backups": "Backups run at night."}
    system = poimen(tmp_path)
    store = system.filled(notes, model.embed(list(notes.values())))
    [(sources, _)] = system.drive(store, "search", queries=["nightly copies"], limit=1).answer
    assert sources == ["backups"]


def test_a_measure_replaces_only_its_own_figures(tmp_path):
    file = tmp_path / "results.json"
    for measure, value in (("warm", 1), ("ingest", 2), ("warm", 3)):
        save_result(file, measure, [Figure(measure, "ms", {"Poimen": value})])
    kept = {name: result.figures[0].values["Poimen"] for name, result in read_results(file).items()}
    assert kept == {"warm": 3, "ingest": 2}


def test_bars_start_at_zero_and_are_in_proportion():
    figures = {name: Figure(name, "ms", {"Poimen": 20, "mem0": 100}) for name in chart.PANELS}
    bars = ElementTree.fromstring(chart.draw(figures)).findall("{*}g/{*}rect")
    assert 5 * int(bars[0].get("width")) == int(bars[1].get("width"))
