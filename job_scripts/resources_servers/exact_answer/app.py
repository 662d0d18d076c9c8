"""The Gym verifier for a user's own tasks."""

from nemo_gym.base_resources_server import (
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


if __name__ == "__main__":
    ExactAnswer.run_webserver()
