"""The Gym verifier for a user's own tasks."""

from statistics import fmean

from nemo_gym.base_resources_server import (
    AggregateMetrics,
    AggregateMetricsRequest,
    BaseResourcesServerConfig,
    BaseVerifyRequest,
    BaseVerifyResponse,
    SimpleResourcesServer,
)

from resources_servers.exact_answer.grading import grade


class Settings(BaseResourcesServerConfig):
    case_sensitive: bool = False


class Attempt(BaseVerifyRequest):
    task_id: str | None = None
    expected_answer: str
    also_accepted: tuple[str, ...] = ()


class Graded(Attempt, BaseVerifyResponse):
    extracted_answer: str | None


class ExactAnswer(SimpleResourcesServer):
    ray_enabled = False
    config: Settings

    async def verify(self, body: Attempt) -> Graded:
        accepted = [body.expected_answer, *body.also_accepted]
        right, answer = grade(body.response.output_text, accepted, case_sensitive=self.config.case_sensitive)
        return Graded(**dict(body), reward=float(right), extracted_answer=answer)

    async def aggregate_metrics(self, body: AggregateMetricsRequest) -> AggregateMetrics:
        """Only the mean. Gym's statistics for each task would take about as long as its other work on the rollouts."""
        figures = {"mean/reward": fmean(row["reward"] for row in body.verify_responses)}
        return AggregateMetrics(agent_metrics=figures, key_metrics=figures)


if __name__ == "__main__":
    ExactAnswer.run_webserver()
