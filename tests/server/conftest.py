import pytest
from support.served import servers


@pytest.fixture
async def serve(project):
    async with servers(project) as start:
        yield start


@pytest.fixture
async def served(serve):
    return await serve()
