from sidespin.sports import SPORTS


def test_the_demo_runs_as_the_images_own_user(online):
    with online() as container:
        assert container.run("id", "--user", "--name") == "sidespin"
        printed = container.run("sidespin", "demo")
        assert printed.count("The promotion DAG made version 1 the champion.") == len(SPORTS)
