from collections import Counter

from actor import HERE, LIBRARIES, RUST
from processes import until

EACH = 40


def test_all_languages_sell_one_stock_through_a_leader_kill(cluster, launch, tmp_path, name):
    stock, sales = tmp_path / "stock", tmp_path / "sales"
    stock.write_text("1000")
    sales.touch()
    buyers = [launch(command) for command in (RUST, *LIBRARIES.values())]
    for buyer in buyers:
        buyer.ok("connect", cluster.endpoints)
    urls = [f"http://{node.http_address}" for node in cluster.nodes]
    everyone = [*buyers, launch([HERE / "actors/buyer.sh", name, tmp_path, str(EACH), *urls])]
    leader = cluster.leader()
    for buyer in buyers:
        buyer.tell("buy", name, tmp_path, EACH)
    until("sales are under way", lambda: sales.read_text().count("rust") >= 5)
    cluster.kill(leader)
    before = sales.read_text().count("\n")
    for buyer in everyone:
        buyer.ok()
    cluster.start(leader)

    tokens, who = zip(*(line.split() for line in sales.read_text().splitlines()), strict=True)
    assert Counter(who) == {
        "rust": EACH,
        "python": 2 * EACH,
        "java": 2 * EACH,
        "node": EACH,
        "curl": EACH,
    }
    assert set(who[before:]) == set(who), "each was still buying after the kill"
    assert int(stock.read_text()) == 1000 - len(tokens)
    assert list(map(int, tokens)) == sorted(set(map(int, tokens)))
