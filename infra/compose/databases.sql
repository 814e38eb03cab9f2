-- PostgreSQL's image runs this once, when its volume is empty.
\getenv password MLFLOW_DATABASE_PASSWORD
CREATE USER mlflow PASSWORD :'password';
CREATE DATABASE mlflow OWNER mlflow;

\getenv password AIRFLOW_DATABASE_PASSWORD
CREATE USER airflow PASSWORD :'password';
CREATE DATABASE airflow OWNER airflow;
