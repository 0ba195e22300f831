#include "postmortem/listing_cache.h"

#include <gmock/gmock.h>

#include "common/system.h"
#include "tests/support/must.h"

namespace cudarr::test {
namespace {

namespace fs = std::filesystem;

// A script that counts its runs replaces nvdisasm.
class Listings : public testing::Test {
 protected:
  Listings() { install(""); }

  void install(const std::string& comment) const {
    value_or_throw(
        write_file(program_, "#!/bin/sh\nprintf x >>\"$0.runs\"; printf '/*0*/ NOP ;\\n/*10*/ EXIT ;' #" + comment));
    fs::permissions(program_, fs::perms::owner_all);
  }

  // Whether a new recording had to run the script for this code.
  bool is_cache_miss(uint8_t code, uint64_t limit = ListingCache::kDefaultLimit) const {
    const fs::path runs = program_.string() + ".runs";
    fs::remove(runs);
    EXPECT_THAT(
        value_or_throw(ListingCache(cache_, limit).get_listing(Disassembler(program_), "sm_90", Bytes(32, code))),
        testing::ElementsAre("NOP", "EXIT"));
    return fs::exists(runs);
  }

  TemporaryDirectory directory_ = value_or_throw(TemporaryDirectory::create());
  fs::path program_ = directory_.path() / "nvdisasm", cache_ = directory_.path() / "a é/listings";
};

TEST_F(Listings, AreCachedForTheSameCodeAndDisassembler) {
  EXPECT_TRUE(is_cache_miss(1));
  EXPECT_FALSE(is_cache_miss(1));
  EXPECT_TRUE(is_cache_miss(2));
  install("another version");
  EXPECT_TRUE(is_cache_miss(1));
}

TEST_F(Listings, AreRegeneratedWhenCorrupt) {
  is_cache_miss(1);
  const fs::path entry = *fs::directory_iterator(cache_);
  const std::string intact = value_or_throw(read_file(entry));
  for (size_t at = 0; at < intact.size(); at += 7) {
    std::string changed = intact;
    changed[at] ^= 1;
    for (const std::string& damaged : {changed, intact.substr(0, at)}) {
      value_or_throw(write_file(entry, damaged));
      EXPECT_TRUE(is_cache_miss(1)) << at;
    }
  }
  EXPECT_FALSE(is_cache_miss(1));
}

TEST_F(Listings, AreStoredInAPrivateDirectory) {
  is_cache_miss(1);
  EXPECT_EQ(fs::status(cache_).permissions(), fs::perms::owner_all);
  fs::permissions(cache_, fs::perms::all);
  EXPECT_TRUE(is_cache_miss(1));
  is_cache_miss(2);
  EXPECT_EQ(std::ranges::distance(fs::directory_iterator(cache_)), 1);
}

TEST_F(Listings, AreEvictedPastTheLimit) {
  for (uint8_t code = 1; code <= 3; ++code) is_cache_miss(code, 0);
  EXPECT_FALSE(is_cache_miss(3));
  EXPECT_TRUE(is_cache_miss(1));
}

}  // namespace
}  // namespace cudarr::test
