import openenv
from docs import make_api


def test_the_page_is_what_the_docstrings_say():
    assert make_api.PAGE.read_text() == make_api.page(), "Run `make docs`."


def test_every_public_class_function_and_method_has_a_docstring():
    bare = {
        one.path
        for _, _, definition in make_api.public_objects()
        if definition.is_class or definition.is_function
        for one in (definition, *make_api.public_methods(definition))
        if not one.docstring
    }
    assert bare == set()


def test_dir_lists_the_names_that_load_on_first_use():
    assert {"make", "make_vec", "AutoEnv"} <= set(dir(openenv))
