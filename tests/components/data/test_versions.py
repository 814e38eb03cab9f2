from sidespin.data.versions import SportData, change_data, newest_version
from sidespin.storage import open_store


def test_a_writer_that_loses_a_race_applies_its_change_to_the_new_head(tmp_path):
    store, heads = open_store(str(tmp_path)), []

    def overtaken_once(head):
        heads.append(head.number)
        if len(heads) == 1:
            change_data(store, "skating", lambda _: SportData(removed={"theirs": "a"}))
        return SportData(removed=head.of("skating").removed | {"ours": "b"})

    change_data(store, "skating", overtaken_once)
    assert heads == [0, 1]
    assert newest_version(store).of("skating").removed == {"theirs": "a", "ours": "b"}
