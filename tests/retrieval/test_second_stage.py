import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.retrieval.chain import COUNT, ITEMS, START, WITHDRAWN, built, event_table
from towerline import Retriever, Settings
from towerline.data import VALIDATION
from towerline.evaluation import evaluate
from towerline.evaluation.refresh_checks import fault_of_lists
from towerline.questions import NEXT_EVENT, NEXT_VISIT
from towerline.ranking import examples, second_stage
from towerline.ranking.fitting import refreshed_terms, windows_of
from towerline.retrieval import Query, heads
from towerline.runs.record import RunRecord
from towerline.runs.report.html import html_report
from towerline.runs.report.markdown import markdown_summary


def varied():
    fresh = [Query(user="u3", history=["i7", "i8"]), Query(history=["i301"])]
    return ["u0", "u1", "nobody", *fresh]


def files_of(folder):
    found = {file.relative_to(folder): file for file in folder.rglob("*") if file.is_file()}
    parts = "scoring", "tables", "heads"
    return {name: file.read_bytes() for name, file in found.items() if name.parts[0] in parts}


def test_the_evaluation_and_the_report_show_what_each_part_adds(chain):
    found = evaluate(chain.retriever, chain.log, chain.settings)
    for asked in found, found.other:
        assert asked.metrics["ndcg@10"] > 2 * asked.stages.first["ndcg@10"]
        sources = asked.stages.sources
        assert sources["all sources"].recall >= sources["co-visits"].recall > 0.7
        assert sources["towers"].recall < 0.6
        assert any(name.startswith("co-visits") for name in list(asked.stages.signals)[:3])
    assert ("own items" in found.stages.sources) == (chain.settings.seen == "allow")
    record = RunRecord(id="run", started=START, evaluation=found)
    assert "Two stages: NDCG@10 +" in markdown_summary(record)
    page = html_report(RunRecord.from_json(record.model_dump_json()))
    assert page.count("The towers alone, with") == page.count("<th>Co-visits</th>") == 2


def test_a_fresh_event_brings_its_successor(chain):
    lists = chain.retriever.recommend([Query(history=[f"i{n}"]) for n in range(101, 141)], k=3)
    assert np.mean([f"i{102 + n}" in one.items for n, one in enumerate(lists)]) > 0.8


@settings(max_examples=25, deadline=None)
@given(
    k=st.sampled_from([1, 10, 99, 100, 101, 400]),
    kinds=st.sets(st.integers(0, 39), min_size=1),
    seen=st.sampled_from(["exclude", "allow"]),
)
def test_every_list_is_cut_from_one_ranking(chain, k, kinds, seen):
    retriever, kind_of = chain.retriever, dict(zip(ITEMS["item"], ITEMS["kind"], strict=True))
    rankings = retriever.recommend(varied(), COUNT, seen=seen)
    lists = retriever.recommend(varied(), k, seen=seen, where=f"kind={'|'.join(map(str, kinds))}")
    for whole, found in zip(rankings, lists, strict=True):
        kept = [
            pair
            for pair in zip(whole.items, whole.scores, strict=True)
            if kind_of[pair[0]] in kinds
        ]
        assert list(zip(found.items, found.scores, strict=True)) == kept[:k]


def test_a_whole_ranking_holds_each_eligible_item_once(chain):
    retriever, events = chain.retriever, event_table()
    before_test = events[events["at"] < chain.log.split.test_start]
    own = set(before_test["item"][before_test["user"] == "u0"])
    disliked, listed = {events["item"].iloc[-1]}, set(ITEMS["item"]) - WITHDRAWN
    for seen, left_out in ("allow", disliked), ("exclude", own):
        found = retriever.recommend("u0", COUNT, seen=seen)
        assert sorted(found.items) == sorted(listed - left_out)
        assert found.scores == sorted(found.scores, reverse=True)


def test_a_list_depends_neither_on_its_batch_nor_on_being_stored(chain, tmp_path, monkeypatch):
    retriever, queries = chain.retriever, [*varied(), *chain.retriever.user_ids[:300]]
    expected = retriever.recommend(queries, 120)
    assert [retriever.recommend(query, 120) for query in queries[:20]] == expected[:20]
    monkeypatch.setattr(heads, "MOST_STORED", 400)
    Retriever.build(chain.model, chain.past, chain.settings, terms=retriever.terms).save(tmp_path)
    assert len(np.load(tmp_path / "heads/keys.npy")) == 400
    assert Retriever.load(tmp_path).recommend(queries, 120) == expected


def test_serving_computes_the_signals_that_training_did(chain, monkeypatch):
    signals_of, calls = examples.signals_of, []

    def recorded(pool):
        calls.append(signals := signals_of(pool))
        return signals

    monkeypatch.setattr(examples, "signals_of", recorded)
    monkeypatch.setattr(second_stage, "signals_of", recorded)
    monkeypatch.setattr(examples, "MAX_QUERIES", 50)
    windows = windows_of(chain.model, chain.retriever.terms, chain.log, VALIDATION + 1)
    next(windows.examples(NEXT_VISIT, scored=True))
    asked = windows.held_out.ask(NEXT_VISIT, 50, seed=0).users
    terms = chain.retriever.terms
    served = Retriever.build(chain.model, chain.past, chain.settings, terms=terms, precompute=False)
    served.recommend(served.user_ids[asked].tolist())
    trained, serving = calls
    assert list(trained) == list(serving)
    for name, values in trained.items():
        np.testing.assert_allclose(values, serving[name], atol=2e-3, err_msg=name)


def test_test_events_cannot_influence_the_sources_or_the_ranker(chain, tmp_path):
    events = event_table().reset_index(drop=True)
    tested = events["at"] >= chain.log.split.test_start
    assert tested.sum() > 1000
    others = events.assign(item=events["item"].mask(tested, events["item"][::-1].to_numpy()))
    built(others, chain.settings.seen).retriever.save(tmp_path / "other")
    chain.retriever.save(tmp_path / "same")
    assert len(files_of(tmp_path / "same")) > 10
    assert files_of(tmp_path / "other") == files_of(tmp_path / "same")


def test_the_refresh_trains_the_gated_trees_on_the_test_slice_too(chain):
    terms = chain.retriever.terms
    refreshed = refreshed_terms(terms, chain.model, chain.log)
    assert list(refreshed.trees) == list(terms.trees) == [NEXT_VISIT, NEXT_EVENT]
    assert refreshed.trees[NEXT_VISIT] != terms.trees[NEXT_VISIT]


@pytest.mark.parametrize("chain", ["exclude"], indirect=True)
def test_strong_trees_do_not_make_a_sound_refresh_look_broken(chain):
    serving = Retriever.build(chain.model, chain.log, chain.settings, terms=chain.retriever.terms)
    assert fault_of_lists(serving, chain.retriever, floor=0.5) is None


def test_a_new_item_is_a_candidate_and_counts_in_a_history(chain):
    grown = chain.retriever.with_items(pd.DataFrame({"item": ["new"], "kind": [7]}))
    assert grown.recommend("u1", allow=["new"]).items == ["new"]
    answerer = grown.answerer
    alike = answerer.funnel.proposals(answerer.states.of_queries([Query(history=["new"])]))
    assert {int(item[1:]) % 40 for item in grown.item_ids[alike["lookalikes"].items]} == {7}
    assert grown.recommend("u1", 3).items == chain.retriever.recommend("u1", 3).items


def test_ranking_can_be_switched_off(chain):
    off = chain.settings.model_copy(
        update={"ranking": Settings(ranking={"enabled": False}).ranking}
    )
    one_stage = Retriever.build(chain.model, chain.past, off)
    assert not one_stage.terms.trees
    assert one_stage.recommend(varied()) == chain.retriever.first_stage().recommend(varied())
    assert one_stage.recommend(varied()) != chain.retriever.recommend(varied())
    assert evaluate(one_stage, chain.log, off).stages is None
