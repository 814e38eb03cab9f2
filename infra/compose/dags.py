"""sidespin's Airflow DAGs."""

from sidespin_dags.factory import create_dags

create_dags()
