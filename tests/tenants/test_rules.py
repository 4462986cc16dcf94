import pytest

from gpuwarden.tenants.rules import Rule, all_matches


@pytest.mark.parametrize(
    ("pattern", "path", "tenant"),
    [
        ("/a/b", "/a/b", "/a/b"),
        ("/a/b/", "/a/b/c/d", "/a/b"),
        ("/a/b", "/a/bc", None),
        ("/a/b", "/a", None),
        ("/a/job-*.scope", "/a/job-7.scope/inner", "/a/job-7.scope"),
        ("/*/c", "/a/b/c", None),
        ("/*", "/", None),
        (r"/a\x2db.slice", r"/a\x2db.slice/c", r"/a\x2db.slice"),
    ],
)
def test_matching(pattern, path, tenant):
    assert Rule(cgroup=pattern).match(path) == tenant


def test_the_first_rule_wins_in_whichever_hierarchy():
    wide, narrow = Rule(cgroup="/a"), Rule(cgroup="/a/b")
    assert next(all_matches([wide, narrow], ["/a/b"])) == (wide, "/a")
    assert next(all_matches([narrow, wide], ["/a/c", "/a/b"])) == (narrow, "/a/b")
