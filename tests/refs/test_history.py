"""Finding the commit that has the very code that a baseline was measured on."""

from repositories import commit, git

from pytest_energy.refs.history import current_commit, saved_ref


def test_the_commit_of_a_save_with_and_without_edits(tmp_path):
    def save():
        return current_commit(tmp_path, tmp_path, tmp_path / "base.json")

    def found(saved):
        ref = saved_ref(saved, tmp_path / "base.json", tmp_path, tmp_path)
        return getattr(ref, "commit", None) or ref.cause

    first = commit(tmp_path, {"shop.py": "1", "old.py": "", "base.json": "1"})
    assert found(save()) == first
    (tmp_path / "base.json").write_text("2")
    assert found(save()) == first

    (tmp_path / "shop.py").write_text("2")
    (tmp_path / "old.py").unlink()
    edited = save()
    assert "edits that no commit has" in found(edited)
    second = commit(tmp_path, {"added.py": "", "base.json": "3"})
    commit(tmp_path, {"shop.py": "3"})
    assert found(edited) == second

    git(tmp_path, "reset", "--hard", first)
    commit(tmp_path, {"shop.py": "slower, after the save"})
    assert "edits that no commit has" in found(edited)
    assert "lacks the baseline's commit" in found({"id": "0" * 40})
    assert "outside git" in found(None)
