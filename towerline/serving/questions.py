"""What the Retriever is asked for each kind of request."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from pydantic import BaseModel

from towerline.retrieval import Query, Recommendations, Retriever
from towerline.serving import messages

Job = Callable[[], list[Recommendations]]

_MOST_ITEMS_IN_A_CHEAP_QUERY = 100
_INSTANCES_PER_TURN = 50


def jobs_of(retriever: Retriever, body: BaseModel) -> list[Job]:
    """A batch comes in parts, between which other requests get a turn."""
    answerer = retriever.answerer
    match body:
        case messages.RecommendRequest():
            return [partial(answerer.recommend, [body], body.k, body)]
        case messages.SimilarRequest():
            return [partial(answerer.similar, [body.item], body.k, body)]
        case messages.TogetherRequest():
            return [partial(answerer.together, [body.items], body.k, body)]
        case messages.RerankRequest():
            return [partial(answerer.rerank, [body], body.items, body)]
    assert isinstance(body, messages.PredictRequest)
    options, instances = body.parameters or messages.Parameters(), body.instances
    step = 1 if options.explain else _INSTANCES_PER_TURN
    parts = (instances[start : start + step] for start in range(0, len(instances), step))
    return [partial(_predict, retriever, part, options) for part in parts]


def _predict(
    retriever: Retriever, instances: list[messages.Instance], options: messages.Parameters
) -> list[Recommendations]:
    asked, answerer, k = defaultdict(list), retriever.answerer, options.k
    for one in instances:
        asked[one.question].append(one)

    def answers(question: str, some: list[messages.Instance]) -> list[Recommendations]:
        if question == "recommend":
            return answerer.recommend(some, k, options)
        if question == "similar":
            return answerer.similar([one.item or "" for one in some], k, options)
        if question == "together":
            return answerer.together([one.items or () for one in some], k, options)
        return [answerer.rerank([one], one.items or (), options)[0] for one in some]

    lists = {question: iter(answers(question, some)) for question, some in asked.items()}
    return [next(lists[one.question]) for one in instances]


def cheap_query(retriever: Retriever, body: BaseModel) -> tuple[Query, messages.Parameters] | None:
    """One short list, with rules that were seen before, takes less time than a hand-over would."""
    query: Query
    options: messages.Parameters
    if isinstance(body, messages.RecommendRequest):
        query = options = body
    elif isinstance(body, messages.PredictRequest) and len(body.instances) == 1:
        if body.instances[0].question != "recommend":
            return None
        query, options = body.instances[0], body.parameters or messages.Parameters()
    else:
        return None
    sizes = (
        options.offset + options.k,
        len(query.history),
        len(options.allow or ()),
        len(options.deny),
    )
    if options.explain or max(sizes) > _MOST_ITEMS_IN_A_CHEAP_QUERY:
        return None
    return (query, options) if retriever.answerer.rule_book.is_compiled(options) else None
